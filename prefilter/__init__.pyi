from .api.align import align as align
from .api.align_pairs import align_pairs as align_pairs
from .api.annotate import annotate as annotate
from .api.calibrate import calibrate as calibrate
from .api.compare import compare as compare
from .api.createdb import createdb as createdb
from .api.dali import dali as dali
from .api.demo import demo as demo
from .api.download import download as download
from .api.dry_run import dry_run as dry_run
from .api.export import export as export
from .api.extract import extract as extract
from .api.filter import filter as filter
from .api.info import info as info
from .api.init import init as init
from .api.matrix import matrix as matrix
from .api.report import report as report
from .api.search import search as search
from .api.status import status as status
from .api.train import train as train
from .api.verify import verify as verify
from .errors import InputError as InputError
from .errors import PrefilterError as PrefilterError
from .results.run import Run as Run

__version__: str
