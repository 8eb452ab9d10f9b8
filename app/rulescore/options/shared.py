"""Arguments and options that several verbs take."""

from typing import Annotated

from rulescore.options.base import Help

DatasetName = Annotated[str, Help("The dataset's name.", "DATASET")]
ModelName = Annotated[str, Help("The model's name.", "MODEL")]
ScoringName = Annotated[str, Help("The scoring's name.", "SCORING")]
Version = Annotated[int | None, Help("Use this version of the model. Default: the current one.", "N", minimum=1)]
Seed = Annotated[int, Help("The same seed gives the same random choices.", "N")]
Guard = Annotated[
    float | None,
    Help(
        "Fail, and keep the old result, if the input or output is under this share of its size in recent runs. "
        "Default: 0.5 for a run with the same options as the last, else 0.",
        "F",
        minimum=0,
        maximum=1,
    ),
]
