import pytest
import torch

from diptych.encoders.runtimes.selection import Runtime


@pytest.mark.parametrize(
    ("cpu_flags", "requested", "expected"),
    [
        (["avx512_vnni", "avx512_bf16"], None, "int8"),
        (["avx512_vnni", "avx512_bf16"], "bf16", "bf16"),
        (["avx512_vnni", "avx512_bf16"], "fp32", "fp32"),
        (["avx_vnni"], "bf16", "fp32"),
        ([], "int8", "fp32"),
    ],
)
@pytest.mark.skipif(Runtime.select_fastest().name != "openvino", reason="needs OpenVINO")
def test_precision_is_supported_and_not_below_requested(cpu_flags, requested, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(cpu_flags, True))
    assert Runtime.select_fastest(requested).precision == expected
