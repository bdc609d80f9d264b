"""transformers models: from the Hugging Face hub, a `save_pretrained` folder, or a Trainer's."""

import filecmp
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, product
from pathlib import Path
from string import ascii_letters
from tempfile import TemporaryDirectory
from typing import Any

import torch

from interp.importers.converting import left_over
from interp.importers.pretrained_conversion import lens_model_spec
from interp.models import LensSpec
from interp.support import limits
from interp.support.files import read_config
from interp.support.settings import first_few
from interp.support.snapshots import Snapshot, snapshots
from probes import InputError
from probes.core import Note

PREFIX = "hf:"

_TOKENIZER_FILES = ["tokenizer*", "vocab.json", "vocab.txt"]
_SMALL_FILES = ["config.json", *_TOKENIZER_FILES, "special_tokens_map.json", "merges.txt"]
_MODEL_FILES = ["config.json", "model*.safetensors", "model.safetensors.index.json"]
# Older releases of transformers stored these constants beside the weights.
_BUFFERS = re.compile(
    r".*(att(n|ention)\.(bias|masked_bias|causal_mask)|\.inv_freq|\.position_ids)"
)
_TRAINER_FOLDER = re.compile(r"checkpoint-(\d+)")


@dataclass(frozen=True)
class _OnHub:
    """A model on the hub, whose weights are fetched only when it is asked for."""

    name: str
    commit: str

    @contextmanager
    def folder(self) -> Iterator[Path]:
        yield _download(self.name, self.commit, _MODEL_FILES)


@dataclass(frozen=True)
class _OnDisk:
    path: Path
    files: Sequence[Snapshot]

    @contextmanager
    def folder(self) -> Iterator[Path]:
        """A folder with the files as they were when the run was opened."""
        if all(file.is_held for file in self.files):
            with TemporaryDirectory(ignore_cleanup_errors=True) as copy:
                for file in self.files:
                    Path(copy, file.path.name).write_bytes(file.read())
                yield Path(copy)
            return
        try:
            yield self.path
        finally:
            for file in self.files:
                file.check_unchanged()


@dataclass(frozen=True)
class Pretrained:
    """A transformers model, with a place on disk or on the hub for each step.

    `model_spec` is None if TransformerLens cannot convert it; `commit`, if not from the hub.
    """

    name: str
    commit: str | None
    config: Any
    model_spec: LensSpec | None
    tokenizer: Any
    places: Mapping[int, _OnHub | _OnDisk]
    has_steps: bool
    notes: tuple[Note, ...]

    @property
    def context(self) -> int:
        positions = getattr(self.config, "max_position_embeddings", None)
        return min(positions or limits.MAX_LENGTH, limits.MAX_LENGTH)

    @property
    def is_published_on_text(self) -> bool:
        """Whether it is a language model from the hub, and so was trained on no chain."""
        has_words = self.tokenizer is not None and self.config.vocab_size > limits.MAX_STATES
        return has_words and self.commit is not None

    def original(self, step: int) -> Any:
        """The model as transformers builds it."""
        from transformers import AutoModelForCausalLM

        with self.places[step].folder() as folder, _quiet():
            with _refusing(self.name):
                model, loading = AutoModelForCausalLM.from_pretrained(
                    folder,
                    use_safetensors=True,
                    trust_remote_code=False,
                    dtype=torch.float32,
                    output_loading_info=True,
                )
            # They may be mapped from the file, and would change with it.
            if isinstance(self.places[step], _OnDisk):
                for weight in model.parameters():
                    weight.data = weight.data.clone()
        if missing := sorted(loading["missing_keys"]):
            raise InputError(f"{self.name} lacks the weights {first_few(missing)}.")
        left = sorted(name for name in loading["unexpected_keys"] if not _BUFFERS.fullmatch(name))
        if left:
            raise InputError(f"{self.name}: {left_over(left)}")
        return model

    def choose_tokens(self, labels: Sequence[str], chosen: Sequence[str | int] | None) -> list[int]:
        """The user's tokens; else the source's labels, if each is one token; else A, B, C..."""
        if chosen is not None:
            return [self._chosen_id(token) for token in chosen]
        spellings: list[Sequence[str]] = [ascii_letters.swapcase()[: len(labels)]]
        if list(labels) != [str(state) for state in range(len(labels))]:
            spellings.insert(0, labels)
        for names, space in product(spellings, (" ", "")):
            found = (self._single_id(space + name) for name in names)
            ids = [each for each in found if each is not None]
            if len(set(ids)) == len(labels):
                return ids
        raise InputError(
            f"Choose {len(labels)} tokens of {self.name} for the states, with --tokens."
        )

    def _chosen_id(self, token: str | int) -> int:
        if isinstance(token, int):
            return token
        found = self._single_id(token)
        if found is None:
            raise InputError(
                f'{token!r} is not one token of {self.name}. Spaces count: try --tokens " A, B, C".'
            )
        return found

    def _single_id(self, text: str) -> int | None:
        ids = self.tokenizer.encode(text, add_special_tokens=False)
        if len(ids) != 1 or ids[0] == self.tokenizer.unk_token_id:
            return None
        return ids[0]


def is_transformers_folder(path: Path) -> bool:
    """Whether `save_pretrained` or a Trainer wrote this folder."""
    folders = list(_saved_models(path).values())
    if not folders:
        return False
    # Other code bases write a config.json too, and minGPT's even has a model type.
    config = read_config(folders[-1] / "config.json")
    if not (isinstance(config, dict) and "transformers_version" in config):
        return False
    from transformers import CONFIG_MAPPING

    return str(config.get("model_type")) in CONFIG_MAPPING


def open_pretrained(name: str) -> Pretrained:
    """Open a folder, or NAME or NAME@REVISION on the hub. No model is built yet."""
    notes: list[Note] = []
    places: Mapping[int, _OnHub | _OnDisk]
    path = Path(name).expanduser()
    if path.is_dir():
        commit = None
        folders, has_steps = _by_step(path, notes)
        places = _snapshots_of(folders)
        last = folders[max(folders)]
    else:
        name, _, revision = name.partition("@")
        path = last = _download(name, revision or None, _SMALL_FILES)
        commit = last.name
        has_steps = False
        places = {0: _OnHub(name, commit)}
    config = _checked_config(name, last)
    tokenizer = _tokenizer(name, [last, path])
    model_spec = lens_model_spec(last / "config.json", config, name)
    return Pretrained(name, commit, config, model_spec, tokenizer, places, has_steps, tuple(notes))


def _saved_models(path: Path) -> dict[int | None, Path]:
    """A Trainer's checkpoint-N folders in order, and last the folder's own model, under None."""
    matches = filter(None, (_TRAINER_FOLDER.fullmatch(each.name) for each in path.glob("*")))
    numbered = sorted((int(match[1]), path / match[0]) for match in matches)
    return {
        step: folder
        for step, folder in dict([*numbered, (None, path)]).items()
        if (folder / "config.json").is_file()
        and _files_in(folder, ["model*.safetensors", "pytorch_model*.bin"])
    }


def _by_step(path: Path, notes: list[Note]) -> tuple[dict[int, Path], bool]:
    """The folder of each step, and whether the steps are known."""
    saved = _saved_models(path)
    final = saved.get(None)
    steps = {step: folder for step, folder in saved.items() if step is not None}
    if not steps:
        if final is None:
            raise InputError(
                f"{path} holds no config.json with model.safetensors, and no checkpoint-N folder "
                "that does. Write it with save_pretrained."
            )
        if named := _TRAINER_FOLDER.fullmatch(path.resolve().name):
            return {int(named[1]): final}, True
        return {0: final}, False
    last = max(steps)
    if final is not None and not _same_weight_files(final, steps[last]):
        steps[last + 1] = final
        text = f"The folder's final model has no step of its own, and is put at {last + 1}."
        notes.append(Note(text))
    return steps, True


def _snapshots_of(folders: Mapping[int, Path]) -> dict[int, _OnDisk]:
    """Take the snapshots of all steps at once, since they share one budget of memory."""
    files = {step: _files_in(folder, _MODEL_FILES) for step, folder in folders.items()}
    held = {each.path: each for each in snapshots(chain(*files.values()))}
    return {
        step: _OnDisk(folder.resolve(), [held[file] for file in files[step]])
        for step, folder in folders.items()
    }


def _files_in(folder: Path, patterns: Sequence[str]) -> list[Path]:
    return [file for pattern in patterns for file in sorted(folder.glob(pattern))]


def _same_weight_files(one: Path, other: Path) -> bool:
    names = [file.name for file in one.glob("model*.safetensors")]
    return filecmp.cmpfiles(one, other, names, shallow=False)[0] == names


def _checked_config(name: str, folder: Path) -> Any:
    """The model's config. A model that is too large is refused before its weights are fetched."""
    from transformers import AutoConfig, AutoModelForCausalLM

    fix = "Use a smaller model."
    with _refusing(name):
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        layers = getattr(config, "num_hidden_layers", 0)
        limits.check_limit(layers, limits.MAX_LAYERS, "The model's layers", fix)
        with torch.device("meta"), _quiet():
            empty_model = AutoModelForCausalLM.from_config(config, trust_remote_code=False)
        size = empty_model.num_parameters()
    limits.check_limit(size, limits.MAX_LOADED_PARAMETERS, "The model's weights", fix)
    return config


def _tokenizer(name: str, folders: Sequence[Path]) -> Any:
    """The tokenizer, if it has files. Without, transformers makes one up, whose BOS is token 0."""
    from transformers import AutoTokenizer

    for folder in folders:
        if _files_in(folder, _TOKENIZER_FILES):
            with _refusing(name):
                return AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    return None


def _download(name: str, revision: str | None, files: list[str]) -> Path:
    """Fetch files from the hub, into a folder that is named after the commit."""
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=files))
    except Exception as error:
        at = "" if revision is None else f" at revision {revision}"
        raise InputError(
            f"{name} is no folder, and the Hugging Face hub did not give it{at} "
            f"({type(error).__name__}). Check the name, your login and the network."
        ) from None


@contextmanager
def _quiet() -> Iterator[None]:
    from transformers.utils import logging

    had_bars = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if had_bars:
            logging.enable_progress_bar()


@contextmanager
def _refusing(name: str) -> Iterator[None]:
    """Turn whatever transformers raises into an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
        raise InputError(
            f"{name} cannot be opened: {cause}. It must be a causal language model of "
            "transformers, with safetensors weights and no code of its own."
        ) from None
