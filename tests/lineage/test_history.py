import hashlib
import json

import diptych


def test_hash_chain_can_be_verified_as_documented(registry):
    events = diptych.history("scans")["entries"]
    assert events
    previous_hash = ""
    for event in events:
        assert event["previous"] == previous_hash
        event_hash = event.pop("hash")
        canonical_json = json.dumps(event, sort_keys=True, separators=(",", ":"))
        assert hashlib.sha256(canonical_json.encode()).hexdigest() == event_hash
        previous_hash = event_hash
