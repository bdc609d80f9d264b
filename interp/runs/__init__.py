"""Runs: one immutable `Run`, its folder on disk, and opening anything as one."""

from interp.importers import PREFIX
from interp.runs.factories import CPU, FromWeights, InMemory, ModelFactory
from interp.runs.folder import METRICS, RESUME, Writer, locked, read_folder, writing
from interp.runs.imported import DEFAULT_LENGTH
from interp.runs.lineage import CAUTION_ON_STAGES, EarlierSource
from interp.runs.manifest import Manifest, Parent, StageRecord, installed_versions
from interp.runs.opening import as_run, load, open_run
from interp.runs.recorder import Recorder
from interp.runs.run import Run, as_frame
from interp.runs.samples import StoredSample, describe_source, sample_to_keep, source_name
from interp.runs.source_equality import same_source
from interp.runs.storing import check_rebuilds, storable
from interp.runs.tensor_files import digest_of, read_tensors, write_tensors
from interp.runs.trained_length import length_from_predictions
