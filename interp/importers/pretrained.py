"""transformers models: from the Hugging Face hub, a `save_pretrained` folder, or a Trainer's."""

import filecmp
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from string import ascii_letters
from tempfile import TemporaryDirectory
from typing import Any

import torch

from interp.importers.converting import left_over
from interp.importers.pretrained_conversion import lens_model_spec
from interp.models import LensSpec
from interp.support.files import read_config
from interp.support.limits import (
    MAX_LAYERS,
    MAX_LENGTH,
    MAX_LOADED_PARAMETERS,
    MAX_STATES,
    check_limit,
)
from interp.support.settings import first_few
from interp.support.snapshots import Snapshot, snapshots
from probes import InputError
from probes.core import Note

PREFIX = "hf:"

_TOKENIZER_FILES = ["tokenizer*", "vocab.json", "vocab.txt"]
_SMALL_FILES = ["config.json", *_TOKENIZER_FILES, "special_tokens_map.json", "merges.txt"]
_WEIGHT_FILES = ["model*.safetensors", "model.safetensors.index.json"]
# Older releases of transformers stored these constants beside the weights.
_BUFFERS = re.compile(
    r".*(att(n|ention)\.(bias|masked_bias|causal_mask)|\.inv_freq|\.position_ids)"
)


@dataclass(frozen=True)
class _OnHub:
    """Its weights are fetched only when a model is asked for."""

    name: str
    commit: str

    @contextmanager
    def folder(self) -> Iterator[Path]:
        yield _download(self.name, self.commit, ["config.json", *_WEIGHT_FILES])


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
    """`model_spec` is None if TransformerLens cannot convert it; `commit`, if not from the hub."""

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
        return min(getattr(self.config, "max_position_embeddings", None) or MAX_LENGTH, MAX_LENGTH)

    @property
    def is_published_on_text(self) -> bool:
        """Then it was trained on no chain, so its loss on one tells nothing of its training."""
        has_words = self.tokenizer is not None and self.config.vocab_size > MAX_STATES
        return has_words and self.commit is not None

    def original(self, step: int) -> Any:
        """The model as transformers builds it."""
        from transformers import AutoModelForCausalLM

        with self.places[step].folder() as folder, _quiet():
            try:
                model, loading = AutoModelForCausalLM.from_pretrained(
                    folder,
                    use_safetensors=True,
                    trust_remote_code=False,
                    dtype=torch.float32,
                    output_loading_info=True,
                )
            except Exception as error:
                raise _unusable(self.name, error) from None
            # They may be mapped from the file, and would change with it.
            if isinstance(self.places[step], _OnDisk):
                for weight in model.parameters():
                    weight.data = weight.data.clone()
        if missing := sorted(loading["missing_keys"]):
            raise InputError(f"{self.name} lacks the weights {first_few(missing)}.")
        if left := sorted(k for k in loading["unexpected_keys"] if not _BUFFERS.fullmatch(k)):
            raise InputError(f"{self.name}: {left_over(left)}")
        return model

    def choose_tokens(self, labels: Sequence[str], chosen: Sequence[str | int] | None) -> list[int]:
        """The user's tokens; else the source's labels, if each is one token; else A, B, C..."""
        if chosen is not None:
            ids = [each if isinstance(each, int) else self._single(each) for each in chosen]
            if None in ids:
                raise InputError(
                    f"{chosen[ids.index(None)]!r} is not one token of {self.name}. Spaces count: "
                    'try --tokens " A, B, C".'
                )
            return [each for each in ids if each is not None]
        letters = ascii_letters.swapcase()[: len(labels)]
        is_numbered = list(labels) == [str(state) for state in range(len(labels))]
        for names in (letters,) if is_numbered else (labels, letters):
            for space in (" ", ""):
                found = [self._single(space + name) for name in names]
                if len({*found} - {None}) == len(labels):
                    return [each for each in found if each is not None]
        raise InputError(
            f"Choose {len(labels)} tokens of {self.name} for the states, with --tokens."
        )

    def _single(self, text: str) -> int | None:
        ids = self.tokenizer.encode(text, add_special_tokens=False)
        return ids[0] if len(ids) == 1 and ids[0] != self.tokenizer.unk_token_id else None


def is_transformers_folder(path: Path) -> bool:
    """Other code bases write a config.json too, and minGPT's even has a model type."""
    folder = next(reversed(_saved_models(path).values()), None)
    config = None if folder is None else read_config(folder / "config.json")
    if not (isinstance(config, dict) and "transformers_version" in config):
        return False
    from transformers import CONFIG_MAPPING

    return str(config.get("model_type")) in CONFIG_MAPPING


def open_pretrained(name: str) -> Pretrained:
    """`name` is a folder, or NAME or NAME@REVISION on the hub."""
    commit = None
    notes: list[Note] = []
    places: Mapping[int, _OnHub | _OnDisk]
    if (path := Path(name).expanduser()).is_dir():
        folders, has_steps, notes = _by_step(path)
        files = {step: _model_files(folder) for step, folder in folders.items()}
        held = iter(snapshots(file for each in files.values() for file in each))
        places = {s: _OnDisk(folders[s].resolve(), [next(held) for _ in files[s]]) for s in files}
        last = folders[max(folders)]
    else:
        name, _, revision = name.partition("@")
        path = last = _download(name, revision or None, _SMALL_FILES)
        commit, has_steps = last.name, False
        places = {0: _OnHub(name, commit)}
    config, tokenizer = _checked_config(name, last), _tokenizer(name, [last, path])
    model_spec = lens_model_spec(last / "config.json", config, name)
    return Pretrained(name, commit, config, model_spec, tokenizer, places, has_steps, tuple(notes))


def _saved_models(path: Path) -> dict[int | None, Path]:
    """A Trainer's checkpoint-N folders in order, and last the folder's own model, under None."""
    named = ((re.fullmatch(r"checkpoint-(\d+)", each.name), each) for each in path.glob("*"))
    found: dict[int | None, Path] = dict(sorted((int(n[1]), each) for n, each in named if n))
    return {
        step: folder
        for step, folder in (found | {None: path}).items()
        if (folder / "config.json").is_file()
        and any([*folder.glob("model*.safetensors"), *folder.glob("pytorch_model*.bin")])
    }


def _by_step(path: Path) -> tuple[dict[int, Path], bool, list[Note]]:
    saved = _saved_models(path)
    final, steps = saved.get(None), {s: folder for s, folder in saved.items() if s is not None}
    if not steps:
        if final is None:
            raise InputError(
                f"{path} holds no config.json with model.safetensors, and no checkpoint-N folder "
                "that does. Write it with save_pretrained."
            )
        named = re.fullmatch(r"checkpoint-(\d+)", path.resolve().name)
        return {int(named[1]) if named else 0: final}, named is not None, []
    last = max(steps)
    if final is None or _same_weight_files(final, steps[last]):
        return steps, True, []
    note = Note(f"The folder's final model has no step of its own, and is put at {last + 1}.")
    return steps | {last + 1: final}, True, [note]


def _model_files(folder: Path) -> list[Path]:
    return [file for name in ("config.json", *_WEIGHT_FILES) for file in sorted(folder.glob(name))]


def _same_weight_files(one: Path, other: Path) -> bool:
    names = [file.name for file in one.glob("model*.safetensors")]
    return filecmp.cmpfiles(one, other, names, shallow=False)[0] == names


def _checked_config(name: str, folder: Path) -> Any:
    """A model that is too large is refused from its config, before its weights are fetched."""
    from transformers import AutoConfig, AutoModelForCausalLM

    fix = "Use a smaller model."
    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        check_limit(getattr(config, "num_hidden_layers", 0), MAX_LAYERS, "The model's layers", fix)
        with torch.device("meta"), _quiet():
            size = AutoModelForCausalLM.from_config(
                config, trust_remote_code=False
            ).num_parameters()
    except InputError:
        raise
    except Exception as error:
        raise _unusable(name, error) from None
    check_limit(size, MAX_LOADED_PARAMETERS, "The model's weights", fix)
    return config


def _tokenizer(name: str, folders: Sequence[Path]) -> Any:
    """None without its files: transformers would make up an empty one, whose BOS is token 0."""
    from transformers import AutoTokenizer

    for folder in folders:
        if any(file for pattern in _TOKENIZER_FILES for file in folder.glob(pattern)):
            try:
                return AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            except Exception as error:
                raise _unusable(name, error) from None
    return None


def _download(name: str, revision: str | None, files: list[str]) -> Path:
    """The folder is named after the commit."""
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


def _unusable(name: str, error: Exception) -> InputError:
    cause = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
    return InputError(
        f"{name} cannot be opened: {cause}. It must be a causal language model of transformers, "
        "with safetensors weights and no code of its own."
    )
