import logging
import subprocess
import sys

from lightning_ccf.core.progress import say


def test_a_notice_on_a_topic_is_shown_once(capsys):
    for request in range(3):
        say(f"100% of request {request} is unknown", once="unknown items")
        say("Step")
    assert capsys.readouterr().err == "100% of request 0 is unknown\nStep\nStep\nStep\n"


def test_the_level_silences_notices_before_warnings(capsys):
    logger = logging.getLogger("lightning_ccf")
    try:
        for level in (logging.WARNING, logging.ERROR):
            logger.setLevel(level)
            say("Step")
            say(f"Warning: {level}")
    finally:
        logger.setLevel(logging.INFO)
    assert capsys.readouterr().err == "Warning: 30\n"


def test_a_handler_set_before_the_import_is_the_only_one():
    program = (
        "import logging, sys;"
        "logging.getLogger('lightning_ccf').addHandler(logging.StreamHandler(sys.stdout));"
        "from lightning_ccf.core.progress import say; say('Step')"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("Step\n", "")
