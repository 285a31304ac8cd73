"""Set sharp-gguf up, make small sample models with vendors' templates, and mend them."""

from scripts.environment import BIN, ROOT, install, run


def main() -> None:
    """Install the package, then patch, check, fix and restore the sample models."""
    install(".")
    (ROOT / "sample").mkdir(exist_ok=True)
    run("python", "-m", "scripts.sample_model", "sample/model.gguf")
    run("python", "-m", "scripts.sample_model", "sample/qwen.gguf", "--stock", "qwen3_5_think")
    for command in (
        "patch sample/model.gguf sample/model-sharp.gguf --force",
        "check sample/model-sharp.gguf --stock sample/model.gguf",
        "check sample/qwen.gguf",
        "fix sample/qwen.gguf",
        "check sample/qwen.gguf",
        "restore sample/qwen.gguf",
    ):
        print(f"\n$ sharp-gguf {command}", flush=True)
        run("sharp-gguf", *command.split())
    program = BIN.relative_to(ROOT) / "sharp-gguf"
    print("\nThe samples have random weights. For your own models, start with:")
    print(f"  {program} inspect --installed")


if __name__ == "__main__":
    main()
