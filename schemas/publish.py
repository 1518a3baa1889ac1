"""The contract as JSON Schema: `python -m hushtrace.schemas.publish > schemas/event.schema.json`."""

import json
from typing import Any

from hushtrace.schemas.events import SCHEMA_VERSION
from hushtrace.schemas.parsing import ADAPTER


def json_schema() -> dict[str, Any]:
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"Hushtrace event, version {SCHEMA_VERSION}",
        **ADAPTER.json_schema(),
    }


if __name__ == "__main__":
    print(json.dumps(json_schema(), indent=1))
