#!/usr/bin/env python3
"""An `external` program: gives a queue's name by the estate's convention."""

import json
import sys

query: dict[str, str] = json.load(sys.stdin)
print(json.dumps({"name": f"{query['workspace']}-{query['purpose']}".lower()}))
