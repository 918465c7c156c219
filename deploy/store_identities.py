"""Who may do what in a SeaweedFS store."""

from collections.abc import Mapping


def identities(location: str, keys: Mapping[str, tuple[str, str]]) -> dict[str, object]:
    """The file for `-s3.config`. `location` is BUCKET/PREFIX; `keys` has each part's key pair."""
    rights = {
        "worker": ["Admin", "Read", "List", "Write"],
        "front": ["Read", "List", f"Write:{location}/v1/uploads/*"],
    }
    return {
        "identities": [
            {
                "name": part,
                "credentials": [{"accessKey": key, "secretKey": secret}],
                "actions": rights[part],
            }
            for part, (key, secret) in keys.items()
        ]
    }
