"""Print the speech in an audio file, with times. Usage: python transcribe.py FILE [MODEL]"""

import sys

import ortgen as og

transcriber = og.Transcriber(sys.argv[2] if len(sys.argv) > 2 else "openai/whisper-tiny")
transcript = transcriber.transcribe(sys.argv[1])
print(f"Language: {transcript.language}")
for segment in transcript.segments:
    print(f"{segment.start:7.2f} {segment.end:7.2f}  {segment.text}")
