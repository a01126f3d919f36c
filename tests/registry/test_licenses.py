import json

from diptych.registry.licenses import write_licenses


def test_a_license_comes_from_the_model_card_and_is_unknown_without_one(tmp_path, monkeypatch):
    cards = {
        "declared": "---\nlicense: mit\n---\n",
        "custom": "---\nlicense: other\nlicense_name: research-only\n---\n",
        "undeclared": "# A model\n",
        "malformed": "---\nlicense: [\n---\n",
    }
    for name, card in cards.items():
        (tmp_path / "team" / name).mkdir(parents=True)
        (tmp_path / "team" / name / "README.md").write_text(card)
    monkeypatch.setenv("DIPTYCH_ENCODERS", str(tmp_path))
    sources = {name: f"team/{name}" for name in cards} | {"absent": str(tmp_path), "preset": "timm/resnet18.a1_in1k"}
    write_licenses(tmp_path, {role: {"source": source, "revision": None} for role, source in sources.items()})
    licenses = json.loads((tmp_path / "evidence" / "licenses.json").read_text())["licenses"]
    assert licenses == {
        **dict.fromkeys(("undeclared", "malformed", "absent")),
        **{"declared": "mit", "custom": "research-only", "preset": "apache-2.0"},
    }
