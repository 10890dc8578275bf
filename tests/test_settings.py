import pytest
from click.testing import CliRunner

from oodgate.cli import main
from oodgate.service import supervisor


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("OODGATE_API_KEYS", "", "holds no key"),
        ("OODGATE_API_KEYS", " ,\n", "holds no key"),
        ("OODGATE_BUNDLE", "", "set but empty"),
        ("OODGATE_CORS_ORIGINS", "app.example.com", "a scheme and a host"),
        ("OODGATE_CORS_ORIGINS", "https://app.example.com/page", "a scheme and a host"),
        ("OODGATE_ROOT_PATH", "https://example.com/gate", "a plain path"),
    ],
)
def test_a_setting_that_would_not_do_what_was_meant_stops_the_start(monkeypatch, variable, value, message):
    monkeypatch.setattr(supervisor, "serve", pytest.fail)
    result = CliRunner().invoke(main, ["serve"], env={variable: value})
    assert (result.exit_code, variable in result.output, message in result.output) == (2, True, True)
