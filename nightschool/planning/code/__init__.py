"""Predicting the files that a change will touch."""

from nightschool.planning.code.fusion import PredictedFile
from nightschool.planning.code.replay import Evaluation, evaluate
from nightschool.planning.code.world import CodeWorld, Localizer, Prediction

__all__ = ["CodeWorld", "Evaluation", "Localizer", "PredictedFile", "Prediction", "evaluate"]
