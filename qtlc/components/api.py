"""The names that a plug-in imports from `qtlc.components`."""

from qtlc.components.heads.linear import from_logits as from_logits
from qtlc.components.stages.dense import Dense as Dense
from qtlc.data.sources.arrays import reading_of as reading_of
from qtlc.ir.base.arguments import Counting as Counting
from qtlc.ir.base.arguments import Flag as Flag
from qtlc.ir.base.arguments import Fraction as Fraction
from qtlc.ir.base.arguments import NotNegative as NotNegative
from qtlc.ir.base.arguments import Number as Number
from qtlc.ir.base.arguments import Positive as Positive
from qtlc.ir.base.arguments import Qubits as Qubits
from qtlc.ir.base.arguments import Size as Size
from qtlc.ir.base.arguments import Text as Text
from qtlc.ir.base.arguments import Whole as Whole
from qtlc.ir.base.arguments import one_of as one_of
from qtlc.ir.base.component import NumpyCall as NumpyCall
from qtlc.ir.base.component import width_of as width_of
from qtlc.ir.base.feature import Feature as Feature
from qtlc.ir.base.head import DescendedHead as DescendedHead
from qtlc.ir.base.head import FittedHead as FittedHead
from qtlc.ir.base.loss import CircuitLoss as CircuitLoss
from qtlc.ir.base.loss import ClassLoss as ClassLoss
from qtlc.ir.base.optimizer import Optimizer as Optimizer
from qtlc.ir.base.source import Source as Source
from qtlc.ir.base.source import SourceFacts as SourceFacts
from qtlc.ir.base.stage import Stage as Stage
