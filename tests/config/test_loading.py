import pytest

from steptape.proxy.config import load_settings
from steptape.tracer.errors import ConfigError

SECRET = "hunter2-very-secret"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(text="", flags=None, **variables):
        (tmp_path / "steptape.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return load_settings(flags)

    return load


def test_a_flag_beats_a_variable_and_that_beats_the_file(load):
    settings = load(
        "Port = 1\nmax_steps = 1\nmax_cost = 1\n[loops]\nmax_repeats = 7\nmax_tool_errors = 7",
        {"port": 3, "max_steps": None},
        STEPTAPE_PORT="2",
        STEPTAPE_MAX_STEPS="2",
        STEPTAPE_MAX_COST="",
        STEPTAPE_LOOPS__MAX_REPEATS="9",
    )
    assert (settings.port, settings.max_steps, settings.max_cost, settings.host) == (3, 2, 1, "127.0.0.1")
    assert (settings.loops.max_repeats, settings.loops.max_tool_errors) == (9, 7)


def test_variables_reach_into_tables_and_lists(load):
    settings = load(
        '[upstreams.local]\nurl = "http://127.0.0.1:1"\npriced_as = "groq"',
        STEPTAPE_UPSTREAMS__LOCAL__URL="http://127.0.0.1:2",
        STEPTAPE_ALLOWED_HOSTS='["a", "b"]',
        STEPTAPE_TOOLS__VALIDATE="true",
        STEPTAPE_TEAM__DATABASE="postgresql://db",
        STEPTAPE_TEAM__VALKEY="valkey://cache",
        STEPTAPE_TOKEN="12345\n",
    )
    assert settings.upstreams["local"].model_dump(exclude_none=True) == {
        "url": "http://127.0.0.1:2",
        "priced_as": "groq",
    }
    assert (settings.allowed_hosts, settings.tools.validate_arguments) == (["a", "b"], True)
    assert settings.team.database.get_secret_value() == "postgresql://db"
    assert settings.token.get_secret_value() == "12345"


def test_the_file_is_the_given_one_then_the_current_folders_then_the_data_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = {"data": tmp_path / "data"}
    flags["data"].mkdir()
    (tmp_path / "given.toml").write_text("port = 1")
    (tmp_path / "data/steptape.toml").write_text("port = 3")
    assert load_settings(flags).port == 3
    (tmp_path / "steptape.toml").write_text("port = 2")
    assert load_settings(flags).port == 2
    assert load_settings(flags, tmp_path / "given.toml").port == 1
    with pytest.raises(ConfigError, match=r"Cannot read .*absent\.toml"):
        load_settings(flags, tmp_path / "absent.toml")


def test_a_path_in_the_file_is_relative_to_the_file(tmp_path, monkeypatch):
    monkeypatch.delenv("STEPTAPE_DATA")
    (tmp_path / "steptape.toml").write_text('data = "records"')
    assert load_settings({}, tmp_path / "steptape.toml").data == tmp_path / "records"


@pytest.mark.parametrize(
    "text",
    [
        b'\xef\xbb\xbf[loops]\r\n\r\naction = "block"\r\n',
        b'[loops]\raction = "block"',
        b'  [LOOPS]\n\tAction = " Block "  \n\n\n',
    ],
)
def test_a_file_as_people_save_it(load, text):
    assert load(text).loops.action == "block"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("retention_day = 3", "retention_day is not a setting. Did you mean retention_days?"),
        ("[[budgets]]\nmax_step = 3", "budgets[0].max_step is not a setting. Did you mean max_steps?"),
        ("[tools]\nvalidat = true", "Did you mean validate?"),
        ("[upstreams.a]\nurll = 1", "upstreams.a.urll is not a setting. Did you mean url?"),
        ("[loops]\nretention_days = 3", "Move retention_days above the first [table]"),
        ("webhooks = []", "It belongs under alerts."),
        ("[budgets]\nmax_steps = 3", "budgets must be a list"),
        ("[[budgets]]\nname = 'a'", "budgets[0] needs max_steps"),
        ("[loops]\naction = 'stop'", "loops.action must be 'block' or 'alert'."),
        ("max_steps = true", "max_steps cannot be true or false"),
        ("max_cost = nan", "max_cost must be a finite number"),
        ("[upstreams.api]\nurl = 'http://a'", "upstreams.api cannot name an upstream"),
        ("ca_file = 'absent.pem'", "absent.pem, which is not a file"),
        ("port = 1\nPORT = 2", "the top level has the same key twice"),
        ("port = 1\nhost = ", "is not valid TOML: Invalid value"),
        ("port = 1".encode("utf-16"), "is not UTF-8 text"),
        (f"tokn = '{SECRET}'", "Did you mean token?"),
        (f"token = '{SECRET} x'", "token must be printable ASCII"),
        (f"[[tokens]]\ntoken = '{SECRET}'\nrole = 'app'", "tokens[0].name is missing"),
        (f"[team]\ndatabase = 'postgresql://u:{SECRET}@db'", "team.valkey is missing"),
        (f"[alerts]\nwebhooks = ['http://user:{SECRET}/x']", "alerts.webhooks[0] must be a URL"),
        (f"[redact]\npatterns = ['({SECRET}']", "redact.patterns[0] is not an RE2 pattern: missing )"),
    ],
)
def test_a_mistake_names_the_file_and_the_key_but_no_value(load, tmp_path, text, message):
    with pytest.raises(ConfigError) as raised:
        load(text, {"max_total_tokens": 5})
    assert message in str(raised.value)
    assert str(tmp_path / "steptape.toml") in str(raised.value)
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("STEPTAPE_PORT", "many", "In the environment: port must be a valid integer"),
        ("STEPTAPE_LOOPS__MAX_REPEAT", "3", "In the environment: loops.max_repeat is not a setting. Did"),
        ("STEPTAPE_ALLOWED_HOSTS", "a,b", "STEPTAPE_ALLOWED_HOSTS: a list or table in a variable is JSON"),
    ],
)
def test_a_mistake_in_a_variable_is_not_blamed_on_the_file(load, name, value, message):
    with pytest.raises(ConfigError, match=message):
        load("port = 1\n[loops]\naction = 'block'", **{name: value})


def test_only_a_misspelt_variable_gets_a_warning(load, caplog):
    load(STEPTAPE_MAX_STEP="3", STEPTAPE_URL="http://a", STEPTAPE_SESSION="a", STEPTAPE_SERVICE_HOST="a")
    assert caplog.messages == [
        "STEPTAPE_MAX_STEP is not a setting and is ignored. Did you mean STEPTAPE_MAX_STEPS?"
    ]
