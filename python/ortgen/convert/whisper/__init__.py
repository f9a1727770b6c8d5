"""Converting Whisper, to an encoder's graph and a decoder's."""
