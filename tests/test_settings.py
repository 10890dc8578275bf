import pytest
from click.testing import CliRunner

from oodgate.cli import main
from oodgate.service import supervisor


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("OODGATE_API_KEYS", "", "holds no key"),
        ("OODGATE_API_KEYS", " ,\n", "holds no key"),
        ("OODGATE_API_KEY", "secret", "Set OODGATE_API_KEYS"),
        ("OODGATE_BUNDEL", "other", "Set OODGATE_BUNDLE"),
        ("OODGATE_PORT", "http", "valid integer"),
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


@pytest.mark.parametrize("command", ["serve", "inspect", "check"])
def test_a_second_bundle_is_refused(monkeypatch, command):
    monkeypatch.setattr(supervisor, "serve", pytest.fail)
    assert "--bundle is given 2 times" in CliRunner().invoke(main, [command, "--bundle", ".", "--bundle=.."]).output


def test_the_port_variable_that_kubernetes_sets_for_a_service_is_passed_over(monkeypatch):
    served = []
    monkeypatch.setattr(supervisor, "serve", served.append)
    CliRunner().invoke(main, ["serve"], env={"OODGATE_PORT": "tcp://10.96.0.7:80", "OODGATE_SERVICE_HOST": "10.96.0.7"})
    assert [(settings.host, settings.port) for settings in served] == [("127.0.0.1", 8000)]
