"""The types of all results, for annotations and `help`. The library makes them, and a user only reads them."""

from ._derivatives.control.result import OptimalControl
from ._derivatives.flow import Flow
from ._derivatives.lyapunov import Lyapunov
from ._derivatives.periodic_orbits import PeriodicOrbit
from ._dynamics.state import State
from ._multibody.jointspace.interface import JointSpace
from ._multibody.motions import BodyMotion, PointMotion
from ._results.part_motions import ContactMotion, JointMotion
from ._results.records import Control, Occurrences
from ._results.trajectory import Stats, Trajectory
from ._run.control.sample import JointState, Sample
from ._statics.equilibria import Modes
from ._studies.audit.examination import Finding
from ._studies.audit.report import Audit
from ._studies.comparison import Comparison
from ._studies.convergence import Convergence
from ._studies.modified_energy import ModifiedEnergy
from ._studies.stability import LinearStability
from ._studies.work_precision import WorkPrecision
from ._visual.animation import Animation

__all__ = [
    "Animation",
    "Audit",
    "BodyMotion",
    "Comparison",
    "ContactMotion",
    "Control",
    "Convergence",
    "Finding",
    "Flow",
    "JointMotion",
    "JointSpace",
    "JointState",
    "LinearStability",
    "Lyapunov",
    "Modes",
    "ModifiedEnergy",
    "Occurrences",
    "OptimalControl",
    "PeriodicOrbit",
    "PointMotion",
    "Sample",
    "State",
    "Stats",
    "Trajectory",
    "WorkPrecision",
]
