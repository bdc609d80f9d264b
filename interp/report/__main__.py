from interp.cli.app import run
from interp.cli.report import app

if __name__ == "__main__":
    run(app, "python -m interp.report")
