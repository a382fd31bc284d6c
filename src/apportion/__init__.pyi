from .errors import ApportionError as ApportionError
from .errors import ArchiveError as ArchiveError
from .errors import BudgetError as BudgetError
from .errors import InputError as InputError
from .errors import ModelError as ModelError
from .estimands import AsymmetricShapley as AsymmetricShapley
from .estimands import Banzhaf as Banzhaf
from .estimands import BanzhafInteractions as BanzhafInteractions
from .estimands import BetaShapley as BetaShapley
from .estimands import Estimand as Estimand
from .estimands import LeaveOneOut as LeaveOneOut
from .estimands import Owen as Owen
from .estimands import Semivalue as Semivalue
from .estimands import Shapley as Shapley
from .estimands import ShapleyInteractions as ShapleyInteractions
from .loading import load as load
from .prompts.explain import explain_prompt as explain_prompt
from .prompts.local import LocalModel as LocalModel
from .solving.explanation import Explanation as Explanation
from .solving.manifest import Manifest as Manifest
from .solving.method import Share as Share
from .solving.plain import solve as solve

__version__: str
