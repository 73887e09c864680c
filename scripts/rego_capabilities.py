"""Writes src/policy/capabilities.json: `opa capabilities --current | rego_capabilities.py`.

Use the release of OPA that `conftest --version` names.
"""

import json
import sys
from typing import Any

# The two for JSON Schema fetch a remote `$ref`, whatever `allow_net` says.
REACH_A_NETWORK = {"http.send", "net.lookup_ip_addr", "json.match_schema", "json.verify_schema"}
# conftest's own, with the number of their arguments.
CONFTEST = {"parse_config": 2, "parse_config_file": 1, "parse_combined_config_files": 1}


def without_prose(value: Any) -> Any:
    if isinstance(value, list):
        return [without_prose(item) for item in value]
    if isinstance(value, dict):
        prose = {"description", "categories"} | ({"name"} if "type" in value else set())
        return {key: without_prose(item) for key, item in value.items() if key not in prose}
    return value


if __name__ == "__main__":
    capabilities = json.load(sys.stdin)
    builtins = [
        without_prose(builtin) for builtin in capabilities["builtins"] if builtin["name"] not in REACH_A_NETWORK
    ]
    for name, count in CONFTEST.items():
        declaration = {"args": [{"type": "any"}] * count, "result": {"type": "any"}, "type": "function"}
        builtins.append({"name": name, "decl": declaration})
    lines = ",\n".join(json.dumps(builtin, separators=(",", ":")) for builtin in builtins)
    print(f'{{"allow_net":[],"features":{json.dumps(capabilities["features"])},"builtins":[\n{lines}\n]}}')
