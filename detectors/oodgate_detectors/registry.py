"""Every detector by name."""

from oodgate_detectors import DetectorError
from oodgate_detectors.detector import Detector
from oodgate_detectors.methods.angle import Angle
from oodgate_detectors.methods.auto import Auto
from oodgate_detectors.methods.bats import Bats
from oodgate_detectors.methods.cosine import Cosine, ReferenceCosine
from oodgate_detectors.methods.dice import Dice, DiceReact
from oodgate_detectors.methods.dml import Dml
from oodgate_detectors.methods.doubt import Doubt
from oodgate_detectors.methods.energy import Energy
from oodgate_detectors.methods.entropy import Entropy
from oodgate_detectors.methods.epa import CentredEpa, Epa
from oodgate_detectors.methods.gen import Gen
from oodgate_detectors.methods.gen_residual import GenResidual
from oodgate_detectors.methods.kernel import Kernel, ReferenceKernel
from oodgate_detectors.methods.knn import Knn
from oodgate_detectors.methods.mahalanobis import Mahalanobis
from oodgate_detectors.methods.mahalanobis_plus import MahalanobisPlus
from oodgate_detectors.methods.maxlogit import MaxLogit
from oodgate_detectors.methods.msp import Msp
from oodgate_detectors.methods.pca_fusion import PcaBats, PcaEnergy, PcaFusion, PcaMsp, PcaReact
from oodgate_detectors.methods.react import React
from oodgate_detectors.methods.residual import Residual
from oodgate_detectors.methods.rmds_plus import RmdsPlus
from oodgate_detectors.methods.scale import Scale
from oodgate_detectors.methods.stage import Flatness, StageDistance, StageRmds
from oodgate_detectors.methods.taught import Taught
from oodgate_detectors.methods.vim import Vim

_ALL: tuple[type[Detector], ...] = (
    *(Auto, Epa, Angle, CentredEpa),
    *(PcaFusion, PcaMsp, PcaEnergy, PcaReact, PcaBats),
    *(Msp, MaxLogit, Energy, Entropy, Gen),
    *(Residual, Vim, GenResidual, React, Bats, Dice, DiceReact, Dml, Scale),
    *(Knn, Mahalanobis, MahalanobisPlus, RmdsPlus, Flatness, StageDistance, StageRmds),
    *(Kernel, Cosine, ReferenceKernel, ReferenceCosine, Doubt),
)
METHODS = {method.name: method for method in _ALL}


def method_named(name: str) -> type[Detector]:
    if name == "odin":
        raise DetectorError("odin needs a backward pass, so it cannot serve. Compare it with `evaluate --odin`.")
    if name == Taught.name:
        raise DetectorError("taught is not fitted. `oodgate teach` adds it to a bundle.")
    if name not in METHODS:
        raise DetectorError(f"There is no detector {name!r}. Choose from: {', '.join(METHODS)}.")
    return METHODS[name]
