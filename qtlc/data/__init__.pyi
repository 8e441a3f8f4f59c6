from .images.previews import render_preview as render_preview
from .inputs import create_training_splits as create_training_splits
from .inputs import read_inputs as read_inputs
from .paths import SearchPaths as SearchPaths
from .paths import get_cache_directory as get_cache_directory
from .sampling import load_splits as load_splits
from .splits import Split as Split
from .splits import Splits as Splits
