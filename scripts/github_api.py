"""Cuts the operations that tfrelay calls out of GitHub's OpenAPI description: `github_api.py FILE > OUTPUT`.

FILE is `generated/api.github.com.deref.json` of npm's @octokit/openapi, and OUTPUT is `tests/support/github_api.json`.
"""

import json
import sys
from pathlib import Path
from typing import Any

REPOSITORY = "/repos/{owner}/{repo}"
OPERATIONS = [
    ("get", "/user"),
    ("post", "/app/installations/{installation_id}/access_tokens"),
    ("get", f"{REPOSITORY}/installation"),
    ("get", REPOSITORY),
    ("get", f"{REPOSITORY}/pulls/{{pull_number}}"),
    ("post", f"{REPOSITORY}/statuses/{{sha}}"),
    ("get", f"{REPOSITORY}/issues/{{issue_number}}/comments"),
    ("post", f"{REPOSITORY}/issues/{{issue_number}}/comments"),
    ("patch", f"{REPOSITORY}/issues/comments/{{comment_id}}"),
    ("delete", f"{REPOSITORY}/issues/comments/{{comment_id}}"),
]
# Of a reply's hundreds of fields, those that tfrelay reads.
READ = {"id", "body", "user", "creator", "head", "base", "sha", "repo", "private", "token"}


def cut(schema: dict[str, Any], is_reply: bool) -> dict[str, Any]:
    if "oneOf" in schema:
        return {"anyOf": [cut(choice, is_reply) for choice in schema["oneOf"]]}
    kept = {key: schema[key] for key in ["type", "nullable", "enum"] if key in schema}
    if "items" in schema:
        kept["items"] = cut(schema["items"], is_reply)
    if "properties" in schema:
        names = [name for name in schema["properties"] if name in READ or not is_reply]
        kept["properties"] = {name: cut(schema["properties"][name], is_reply) for name in names}
        kept["required"] = [name for name in schema.get("required", []) if name in names]
        kept["additionalProperties"] = False
    return kept


def json_schema(part: dict[str, Any], is_reply: bool) -> dict[str, Any] | None:
    return cut(part["content"]["application/json"]["schema"], is_reply) if "content" in part else None


def main(description: dict[str, Any]) -> None:
    lines = []
    for method, path in OPERATIONS:
        operation = description["paths"][path][method]
        status = min(operation["responses"])
        found = {
            "parameters": {item["name"]: [item["in"], item["schema"]["type"]] for item in operation["parameters"]}
            if "parameters" in operation
            else {},
            "body": json_schema(operation.get("requestBody", {}), False),
            "status": int(status),
            "reply": json_schema(operation["responses"][status], True),
        }
        lines.append(f"{json.dumps(f'{method.upper()} {path}')}: {json.dumps(found)}")
    print("{\n" + ",\n".join(lines) + "\n}")


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text()))
