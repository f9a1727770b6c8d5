"""A reply that fits a JSON schema. Usage: python json_output.py [MODEL]"""

import json
import sys

import ortgen as og

SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 20},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
    },
    "required": ["name", "age"],
    "additionalProperties": False,
}

pipeline = og.Pipeline(sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct")
reply = pipeline.complete("Ada is 36 years old.", system="Give the name and the age as JSON.", json_schema=SCHEMA)
print(json.loads(reply.text))
