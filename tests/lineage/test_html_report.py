import diptych
from diptych.registry.resolution import resolve_version


def test_report_is_self_contained_and_escapes_user_text(registry, command, tmp_path):
    registry.register_and_gate(1, **{"model_card.owner": "<script>team"})
    diptych.promote("scans", 2, override=True, reason="<script>alert(1)</script>")
    diptych.withdraw(registry.get_first_row("train")["id"], reason="<script>consent")
    (registry.data / registry.get_first_row("test")["images"][0]).unlink()
    assert command("audit", "scans", "--against", "1", "--html", tmp_path / "report.html").code == 0
    html = (tmp_path / "report.html").read_text()
    for fragment in ("<svg", "Model card", "&lt;script&gt;", resolve_version("scans").digest):
        assert fragment in html
    for fragment in ("&lt;script&gt;team", "&lt;script&gt;consent", "fitted on: 1.", "Verification FAILED"):
        assert fragment in html
    for fragment in ("<script", "src=", "href="):
        assert fragment not in html
    assert command("audit", "scans", "--no-verify", "--html", tmp_path).code == 2
