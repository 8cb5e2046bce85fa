"""burnish generate"""

import argparse
import io
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from burnish import Device, GenerationReport, Generator
from burnish._commands import RaisingParser, exit_on_failure
from burnish._generate.engines import PRECISIONS
from burnish._generate.libraries import logger
from burnish._generate.search import KEYWORDS, USUAL_TOKENS

_DESCRIPTION = """\
Generates text, or transcribes speech. The new text goes to standard output, and progress and speed
to standard error. What no flag sets comes from the model's generation_config.json.
"""
_ENDS = {
    "limit": "the limit on tokens was reached; see --max-tokens",
    "context_full": "the model's context is full",
}


def _device(name: str) -> Device:
    return "cpu" if name == "cpu" else "reference" if name == "reference" else int(name)


def _parser() -> RaisingParser:
    usage = "%(prog)s MODEL (--prompt=TEXT | --prompt-file=FILE | --chat | --audio=FILE) [FLAGS]"
    parser = RaisingParser("burnish generate", usage, _DESCRIPTION, allow_abbrev=False)
    about = "a name on the Hugging Face hub, a folder, or a decoder's ONNX file or engine"
    parser.add_argument("model", metavar="MODEL", help=about)
    groups: dict[str, list[tuple[str, Any, str]]] = {
        "input": [
            (
                "--prompt=TEXT",
                list,
                "taken as it is; several make a batch, each printed when whole",
            ),
            ("--prompt-file=FILE", str, "a prompt in a file, or with - on standard input"),
            (
                "--chat",
                bool,
                "apply the chat template; with no prompt, talk through standard input",
            ),
            ("--system=TEXT", str, "with --chat, the system's message"),
            ("--audio=FILE", str, "what a speech model transcribes"),
            ("--language=NAME", str, "the language spoken, such as de (default: detected)"),
            ("--task=NAME", str, "transcribe or translate"),
        ],
        "search": [
            ("--max-tokens=N", int, f"the most to add ({USUAL_TOKENS} if the model sets no limit)"),
            ("--min-tokens=N", int, "the fewest to add before an end token"),
            ("--stop=TEXT", list, "end before this text; it may be given several times"),
            ("--temperature=X", float, "0 takes the likeliest token, and more samples"),
            ("--top-k=N", int, "sample from the N likeliest tokens, or with 0 from all"),
            ("--top-p=X", float, "sample from the likeliest that hold this much probability"),
            ("--min-p=X", float, "sample from those at least X times as likely as the best"),
            ("--seed=N", int, "makes sampling repeat"),
            ("--beams=N", int, "search with N beams"),
            ("--length-penalty=X", float, "divide a beam's score by its length to this power"),
            ("--repetition-penalty=X", float, "over 1, makes tokens of the text less likely"),
            ("--no-repeat-ngram=N", int, "never repeat N tokens in a row"),
        ],
        "engine": [
            ("--device=N|cpu", _device, "default: GPU 0 if it is usable, or else the CPU"),
            ("--precision=TYPE", str, f"on a GPU: {', '.join(PRECISIONS)} (default: the weights')"),
            ("--quantize=8|4", int, "hold the weights in this many bits (default: as they are)"),
            ("--context=N", int, "the most tokens of a text, if less than the model takes"),
            ("--tokenizer=FOLDER", str, "or a name on the hub, if the model has none beside it"),
            ("--save=FOLDER", str, "write the engines and the tokenizer, for use as MODEL"),
            ("--verbose", bool, "log the build"),
        ],
    }
    for title, flags in groups.items():
        group = parser.add_argument_group(title)
        for spelling, kind, text in flags:
            flag, _, value = spelling.partition("=")
            how: dict[str, Any] = {"action": "append"} if kind is list else {"type": kind}
            how = {"action": "store_true"} if kind is bool else how | {"metavar": value}
            group.add_argument(flag, help=text, **how)
    return parser


def _describe(report: GenerationReport) -> str:
    read = f"{report.prompt_tokens} tokens of prompt"
    read += f" ({report.reused_tokens} cached)" if report.reused_tokens else ""
    parts = [f"{read} in {report.prompt_seconds * 1e3:.1f} ms", f"{report.new_tokens} new tokens"]
    if (later := report.new_tokens - len(report.ends)) > 0 and report.step_seconds > 0:
        each = report.step_seconds / later
        parts[1] += f", {each * 1e3:.2f} ms each ({1 / each:.1f} a second)"
    return "; ".join([*parts, *(_ENDS[end] for end in _ENDS if end in report.ends)])


def _print_stream(generator: Generator, pieces: Iterator[str]) -> str:
    text = ""
    try:
        for piece in pieces:
            text += piece
            print(piece, end="", flush=True)
    except BaseException:
        if text:
            print(flush=True)
        raise
    print(flush=True)
    logger.info("%s", _describe(generator.report))
    return text


def _converse(generator: Generator, messages: list[Any], settings: dict[str, Any]) -> None:
    """Each line of standard input is a turn."""
    while True:
        if sys.stdin.isatty():
            print("> ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            return
        if line.strip():
            messages.append({"role": "user", "content": line.rstrip("\r\n")})
            answer = _print_stream(generator, generator.stream(messages, **settings))
            messages.append({"role": "assistant", "content": answer})


def _prompts(flags: argparse.Namespace) -> list[str]:
    prompts: list[str] = flags.prompt or []
    if (name := flags.prompt_file) is not None:
        data = sys.stdin.buffer.read() if name == "-" else Path(name).expanduser().read_bytes()
        prompts.append(data.decode(errors="surrogateescape"))
    return prompts


def _run(parser: RaisingParser) -> None:
    flags = parser.parse_args()
    logging.basicConfig(format="burnish: %(message)s")
    logging.getLogger("burnish").setLevel(logging.DEBUG if flags.verbose else logging.WARNING)
    logger.setLevel(logging.INFO)
    prompts: list[Any] = _prompts(flags)
    if not (prompts or flags.chat or flags.audio or flags.save):
        parser.error("give --prompt, --prompt-file, --chat or --audio")
    if flags.system is not None and not flags.chat:
        parser.error("--system needs --chat")
    system = [] if flags.system is None else [{"role": "system", "content": flags.system}]
    if flags.chat:
        prompts = [[*system, {"role": "user", "content": each}] for each in prompts]

    given = vars(flags)
    engine = ("device", "precision", "quantize", "context", "tokenizer")
    generator = Generator(flags.model, **{name: given[name] for name in engine})
    settings = {name: given.get(name) for name in (*KEYWORDS, "stop", "audio", "language", "task")}
    if len(prompts) > 1:
        print(*generator.generate(prompts, **settings), sep="\n", flush=True)
        logger.info("%s", _describe(generator.report))
    elif prompts or flags.audio:
        _print_stream(generator, generator.stream(*prompts, chat=flags.chat, **settings))
    elif flags.chat:
        _converse(generator, system, settings)
    if flags.save:
        generator.save(flags.save, beams=flags.beams)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    with exit_on_failure("use a smaller model or --context"):
        try:
            _run(_parser())
        except BrokenPipeError:
            # Its reader, such as head, has had enough. Python would complain again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(1)


if __name__ == "__main__":
    main()
