# The public names. `__init__.py` reads this file, and imports each on its first use.

from .collection import Collector as Collector
from .collection import collect as collect
from .connector import ViewConnector as ViewConnector
from .converters.arrays import from_arrays as from_arrays
from .converters.minari_datasets import from_minari as from_minari
from .datasets import load_dataset as load_dataset
from .datasets import save_dataset as save_dataset
from .evaluation import Evaluation as Evaluation
from .evaluation import evaluate as evaluate
from .open_loop import Rollout as Rollout
from .open_loop import rollout as rollout
from .replay import Replay as Replay
from .sequences import SequenceBatch as SequenceBatch
from .traffic.expert import generate_expert_data as generate_expert_data
from .traffic.loaders import load_expert_data as load_expert_data
from .traffic.loaders import load_expert_data_raw as load_expert_data_raw
from .traffic.scores import evaluate_driving as evaluate_driving
from .traffic.scores import evaluate_each_car as evaluate_each_car
from .types import Batch as Batch
from .types import Row as Row
from .views import View as View

__all__: list[str]
