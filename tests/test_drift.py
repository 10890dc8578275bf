"""The drift rule in simulated weeks, and the same rule as Prometheus works it out. `-s` prints the figures."""

import numpy as np
import pytest
import yaml
from scipy.special import ndtr

from helpers import ROOT, program, run
from oodgate_detectors.calibration import Calibration
from oodgate_detectors.drift import LEVELS, expected_shares, least_ood_share, share_noticed

RULES = ROOT / "deploy/prometheus/rules.yml"
FIRING = 'count by (alertname, job, source) (ALERTS{alertstate="firing", alertname!="OodgateNotServing"})'


def p_values(rng, images, unknown_share, requests=1000):
    calibration = np.sort(rng.normal(size=images))
    scores = rng.normal(size=requests) + 1.2 * (rng.random(requests) < unknown_share)
    return (1 + images - calibration.searchsorted(scores)) / (images + 1)


def power(images, unknown_share, trials=2000):
    rng = np.random.default_rng(0)
    return 100 * np.mean([least_ood_share(p_values(rng, images, unknown_share), images) > 0 for _ in range(trials)])


@pytest.mark.parametrize(("images", "least"), [(200, [2, 33, 88]), (1000, [25, 96, 99])])
def test_its_power(images, least):
    clean, *others = (power(images, share) for share in (0, 0.1, 0.2, 1 / 3))
    print(images, clean, others)
    assert clean < 0.3
    assert all(np.greater(others, least))


@pytest.mark.parametrize("images", [200, 1000])
def test_the_share_that_evaluate_says_is_noticed_usually_is(images):
    unknown = ndtr(-1.2 - np.random.default_rng(1).normal(size=5000))
    assert 70 < power(images, share_noticed(unknown, 1000, images), trials=500) < 98
    assert share_noticed(np.linspace(0.001, 1, 1000), 1000, images) is None


@pytest.mark.parametrize(("images", "requests"), [(200, 1000), (1000, 1000), (1000, 30_000), (1000, 1_000_000)])
def test_a_clean_week_seldom_alerts_though_every_window_is_watched_all_the_time(images, requests):
    rng, alerts, steps = np.random.default_rng(0), [], 7 * 24 * 12
    expected = expected_shares(images)
    for _ in range(4000):
        true_shares = np.sort(rng.random(images))[np.round(expected * (images + 1)).astype(int) - 1]
        counts = rng.poisson(requests / steps * np.diff(np.r_[0, true_shares, 1]), (steps, 5)).cumsum(1).cumsum(0)
        fired = False
        for window in 2, 36, steps:
            recent = counts - np.r_[np.zeros((window, 5)), counts][:steps]
            signs, total = recent[:, :4], recent[:, 4:].clip(1)
            factor = 1 + 0.8 * abs(np.log(total / 1000)) if window == steps else 5
            lowered = np.arcsin(np.sqrt(signs / total)) - 1.75 * np.sqrt(factor / total + 1 / images)
            fired |= ((lowered > np.arcsin(np.sqrt(expected))) & (signs >= 10)).any()
        alerts.append(fired)
    print(images, requests, 100 * np.mean(alerts))
    assert np.mean(alerts) < 0.005


def scraped(job, p, *, steps, images=585, source="", bundle="a", confident=None, serves=True):
    """The series of a service that met these p-values evenly over so many scrapes."""
    signs = dict(
        zip((f"p<={level}" for level in LEVELS), zip(LEVELS, expected_shares(images), strict=True), strict=True)
    )
    counts = {sign: ((p <= level).sum(), share) for sign, (level, share) in signs.items()}
    counts["rejected"] = (p <= Calibration(range(images)).threshold(0.05).k / (images + 1)).sum(), 0.05
    if confident is not None:
        counts["not_confident"] = (1 - confident) * len(p), 0.2
    own = f'job="{job}",bundle="{bundle}"'
    yield f"oodgate_bundle_info{{{own}}}", f"1x{steps}" if serves else "1x3 stale"
    yield f'oodgate_source_predictions_total{{{own},source="{source}"}}', f"0+{len(p) / steps}x{steps}"
    for sign, (count, share) in counts.items():
        yield f'oodgate_signs_total{{{own},source="{source}",sign="{sign}"}}', f"0+{count / steps}x{steps}"
        yield f'oodgate_sign_expected_share{{{own},sign="{sign}"}}', f"{share}x{steps}"
        yield f'oodgate_sign_images{{{own},sign="{sign}"}}', f"{images}x{steps}"


def check(tmp_path, series, step, at, expected):
    tests = [
        {
            "expr": expr,
            "eval_time": at,
            "exp_samples": [{"labels": labels, "value": n} for labels, n in samples.items()],
        }
        for expr, samples in expected.items()
    ]
    inputs = [{"series": name, "values": values} for name, values in dict(series).items()]
    unit = {"interval": step, "input_series": inputs, "promql_expr_test": tests}
    plan = {"rule_files": [str(RULES)], "evaluation_interval": step, "tests": [unit]}
    (tmp_path / "test.yml").write_text(yaml.safe_dump(plan))
    assert "SUCCESS" in run(program("promtool"), "test", "rules", tmp_path / "test.yml").stdout


def test_prometheus_finds_a_quiet_weeks_unknown_third_and_agrees_with_calibrate(tmp_path):
    rng = np.random.default_rng(0)
    mixed, clean = p_values(rng, 585, 1 / 3), p_values(rng, 585, 0)
    series = [*scraped("mixed", mixed, steps=160), *scraped("clean", clean, steps=160)]
    bounds = {'{job="mixed", window="7d"}': round(100 * least_ood_share(mixed, 585)), '{job="clean", window="7d"}': 0}
    expected = {
        'round(100 * oodgate:ood_share:lower_bound{window="7d"})': bounds,
        FIRING: {'{alertname="OodgateOutOfDistributionTraffic", job="mixed"}': 1},
    }
    check(tmp_path, series, "1h", "160h", expected)


def test_prometheus_names_the_source_forgets_an_old_bundle_and_sees_confidence_fall(tmp_path):
    rng, even = np.random.default_rng(0), np.linspace(0.0001, 1, 100_000)
    series = [
        *scraped("cameras", even, steps=15, source="good"),
        *scraped("cameras", p_values(rng, 585, 0.5), steps=15, source="bad"),
        *scraped("swapped", p_values(rng, 585, 1), steps=15, serves=False),
        *scraped("swapped", even, steps=15, bundle="b", confident=0.79),
        *scraped("harder", even, steps=15, confident=0.65),
        *scraped("idle", np.full(3, 0.002), steps=15),
        *scraped("few images", even**1.15, steps=15, images=59),
    ]
    firing = {
        '{alertname="OodgateOutOfDistributionTraffic", job="cameras", source="bad"}': 1,
        '{alertname="OodgateFewerConfidentAnswers", job="harder"}': 1,
    }
    check(tmp_path, series, "1m", "15m", {FIRING: firing})
