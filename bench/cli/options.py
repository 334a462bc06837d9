"""The flags that several subcommands share. Settings checks their values."""

from pathlib import Path
from typing import Annotated

from typer import Option

Task = Annotated[str | None, Option(metavar="NAME", help="A registered task. [default: digits]")]
Data = Annotated[
    Path | None,
    Option(help="The task's folder, or your own data: an .npz, class folders, or a CSV of images."),
]
Rules = Annotated[Path | None, Option(help="A .rules or TPTP file, in place of the task's.")]
Compiler = Annotated[
    str | None, Option(metavar="tnorm|proof", help="How a .rules file becomes a loss.")
]
Models = Annotated[
    list[str] | None,
    Option(metavar="NAME,…", help="A model file, FILE.py:FUNCTION, or a name from bench list."),
]
Weights = Annotated[
    list[str] | None,
    Option(metavar="FILE[:KEY]", help="A checkpoint for the model. Several give a row each."),
]
TrustModel = Annotated[
    bool | None, Option("--trust-model", help="Load a model file that could run code.")
]
Scores = Annotated[
    str | None, Option(metavar="OUTPUT", help="Which of the model's outputs holds the scores.")
]
Margin = Annotated[
    str | None, Option(metavar="OUTPUT|none", help="Which output rejects where it is above 0.")
]
Exclusive = Annotated[
    bool | None,
    Option(
        "--exclusive/--multi-label",
        help="The highest score wins, or each label has its own threshold.",
        show_default=False,
    ),
]
Channels = Annotated[
    str | None, Option(metavar="first|last", help="Where the inputs have their channel axis.")
]
Defenses = Annotated[
    list[str] | None,
    Option(
        "--defense",
        "--defence",
        metavar="NAME,…",
        help="Or all. NAME@0.2 has its own reject rate. [default: none]",
    ),
]
Searches = Annotated[
    list[str] | None,
    Option(metavar="NAME,…", help="Further searches for worst-case, adaptive and minimal."),
]
Norm = Annotated[
    str | None, Option(metavar="NAME", help="l2, linf, l1, l0, patch… [default: the task's]")
]
Eps = Annotated[list[str] | None, Option(metavar="0.5,8/255", help="Radii, in the inputs' units.")]
Bounds = Annotated[
    str | None,
    Option(metavar="LOW,HIGH", help="Of the inputs; or a pair for each channel. [default: 0,1]"),
]
Levels = Annotated[
    int | None, Option(metavar="N", help="The values that an input can take; 256 for 8 bits.")
]
Features = Annotated[
    Path | None, Option(metavar="FILE.toml", help="What the columns of a table in --data mean.")
]
Budget = Annotated[str | None, Option(metavar="quick|standard|paper", help="[default: standard]")]
RejectRate = Annotated[
    float | None,
    Option(metavar="R", help="Share of clean validation data to reject. [default: 0.1]"),
]
BatchSize = Annotated[int | None, Option(metavar="N", help="[default: what fits]")]
ImageSize = Annotated[int | None, Option(metavar="N", help="The side of the images, in pixels.")]
Seed = Annotated[int | None, Option(metavar="N", help="For training and attacks. [default: 0]")]
Device = Annotated[
    str | None, Option(metavar="D", help="cpu, cuda, cuda:1… [default: a GPU if any]")
]
Workers = Annotated[
    int | None, Option(metavar="N", help="Processes on this machine, as for several GPUs.")
]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="A Dask cluster.")]
Config = Annotated[Path | None, Option(help="A TOML file of settings. Flags override it.")]
Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME.PARAM=VALUE", help="A plugin's parameter. Repeatable."),
]
Plugins = Annotated[
    list[Path] | None, Option(metavar="FILE.py", help="A plugin that is not installed. Repeatable.")
]
Draws = Annotated[
    int | None, Option(metavar="N", help="Passes that judge a randomised model. [default: 100]")
]
