"""GPUs that users describe in files."""

import dataclasses

import pytest

import tilewright as tw
from tilewright import hardware

WHOLE = (
    'arch = "sm_80"\nsms = 56\nclock_mhz = 1440\ndram_gbs = 933\nl2_mib = 24\nshared_kib = 163\n[tflops]\nfp16 = 165\n'
)
LARGE = tw.Problem(4096, 4096, 4096, dtype="fp16")


def described(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "mine.toml").write_text(text, encoding)
    return path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_whole_description_is_priced_from_its_figures(tmp_path, encoding):
    best = tw.suggest(LARGE, described(tmp_path, WHOLE, encoding), "triton")[0]
    assert (best.gpu, best.calibrated) == ("mine", False) and best.roofline_us == pytest.approx(LARGE.flops / 165e6)


def test_like_supplies_the_rest_and_scales_the_rates(tmp_path):
    mine = hardware.named(described(tmp_path, 'like = "H200"\nsms = 66\ntflops = { fp64 = 1 }'))
    h200 = hardware.named("h200")
    rates = hardware.Rates(*(rate / 2 for rate in h200.tflops))._replace(fp64=1)
    assert mine == dataclasses.replace(h200, name="mine", sms=66, tflops=rates)


@pytest.mark.parametrize("change", ["shared_kib = 16", "sms = 4", 'name = "h200"\nclock_mhz = 500'])
def test_an_odd_gpu_gets_a_physical_and_uncalibrated_answer(tmp_path, change):
    best = tw.suggest(LARGE, described(tmp_path, f'like = "h200"\n{change}'))[0]
    assert best.time_us > best.roofline_us and not best.calibrated


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sms = 10", "lacks arch, clock_mhz"),
        ("sms: 10", "TOML"),
        ('like = "h20o"', "Did you mean"),
        (WHOLE.replace("sms", "sm"), "Did you mean 'sms'"),
        (WHOLE.replace("1440", "1.44"), "clock_mhz is 1.44"),
        (WHOLE.replace("56", "56.5"), "whole number"),
        (WHOLE.replace("165", "false"), "tflops.fp16 is False"),
        (WHOLE.replace("sm_80", "ampere"), "arch is 'ampere'"),
        (WHOLE + "like = 'h200'", "Move it above"),
        ("name = '../x'\n" + WHOLE, "name is"),
    ],
)
def test_a_bad_description_is_refused(tmp_path, text, message):
    with pytest.raises(tw.InvalidValueError, match=f"mine.toml: .*{message}"):
        hardware.named(described(tmp_path, text))
