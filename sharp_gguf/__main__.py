"""The program's entry point."""

import gc


def main() -> None:
    gc.disable()  # loading makes no garbage, and looking for some takes a tenth of a run
    from sharp_gguf.cli import app

    app.main()


if __name__ == "__main__":
    main()
