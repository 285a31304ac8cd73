"""The program's entry point."""

import gc


def main() -> None:
    """Run the command line, and exit with its code."""
    gc.disable()  # loading makes no garbage, and looking for some takes a tenth of a run
    from sharp_gguf.cli import app

    app.main()


if __name__ == "__main__":
    main()
