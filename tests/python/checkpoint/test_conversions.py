import collections
import io
import itertools
import os
import pickle
import shutil
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest

from support.helpers import flip_last_byte, of, reseal
from waypost import Checkpoint, CheckpointManager, DamagedError, UsageError

FORMS = ["dict", "directory", "bytes", "uri", "pickle", "manager"]
CHAINS = [chain for length in (1, 2, 3) for chain in itertools.product(FORMS, repeat=length)]


def through(chain, checkpoint, scratch):
    for number, form in enumerate(chain):
        place = scratch / f"{'-'.join(chain)} é#{number}"
        if form == "dict":
            checkpoint = Checkpoint.from_dict(checkpoint.to_dict())
        elif form == "directory":
            checkpoint = Checkpoint.from_directory(checkpoint.to_directory(place))
        elif form == "bytes":
            checkpoint = Checkpoint.from_bytes(checkpoint.to_bytes())
        elif form == "uri":
            checkpoint = Checkpoint.from_uri(checkpoint.to_uri(place.as_uri()))
        elif form == "pickle":
            checkpoint = pickle.loads(pickle.dumps(checkpoint))
        else:
            checkpoint = CheckpointManager(place).save(checkpoint)
    return checkpoint


def tree_of(directory):
    return {
        path.relative_to(directory): path.is_dir() or (path.read_bytes(), path.stat().st_mode)
        for path in Path(directory).rglob("*")
    }


def tar_of(*members):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, kind, link in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.size = kind, link, int(kind == tarfile.REGTYPE)
            archive.addfile(member, io.BytesIO(b"x"))
    return buffer.getvalue()


@pytest.fixture
def foreign(tmp_path):
    """A directory as Ray or anything else might write it."""
    source = tmp_path / "foreign"
    (source / "deep" / "empty").mkdir(parents=True)
    (source / ".is_checkpoint").touch()
    (source / "dict_checkpoint.pkl").write_bytes(b"never unpickled")
    (source / "deep" / "run.sh").write_text("script")
    (source / "deep" / "run.sh").chmod(0o750)
    (source / os.fsdecode(b"\xff" + b"long" * 50)).write_bytes(bytes(range(256)) * 9)
    return source


@pytest.mark.slow
@pytest.mark.parametrize("kind", [dict, collections.OrderedDict])
def test_every_chain_gives_back_the_dict_with_its_metadata_and_preprocessor(tmp_path, kind):
    data = kind(w=np.arange(3.0), nested={1: (b"x", None)}, pickled={2})
    start = Checkpoint.from_dict(data)
    start.set_metadata({"run": 1})
    start.set_preprocessor(lambda x: x + 1)
    for chain in CHAINS:
        end = through(chain, start, tmp_path)
        assert repr(end.to_dict()) == repr(collections.OrderedDict(data)), chain
        assert (end.get_metadata(), end.get_preprocessor()(1)) == ({"run": 1}, 2), chain


@pytest.mark.slow
def test_every_chain_gives_back_the_tree(tmp_path, foreign):
    start = Checkpoint(foreign)
    start.set_metadata({"run": 1})
    for number, chain in enumerate(CHAINS):
        end = through(chain, start, tmp_path)
        assert tree_of(end.to_directory(tmp_path / str(number))) == tree_of(foreign), chain


def test_a_dict_and_files_travel_together(tmp_path, foreign):
    both = Checkpoint.from_dict({**Checkpoint(foreign).to_dict(), "step": 3})
    for chain in itertools.product(FORMS, repeat=2):
        end = through(chain, both, tmp_path)
        assert end.to_dict()["step"] == 3
        with end.as_directory() as directory:
            assert tree_of(directory).items() > tree_of(foreign).items(), chain


def test_an_empty_directory_is_a_checkpoint(tmp_path):
    (tmp_path / "empty").mkdir()
    end = through(FORMS, Checkpoint(tmp_path / "empty"), tmp_path)
    assert os.listdir(end.to_directory(tmp_path / "end")) == []


def test_bytes_and_pickles_outlive_the_directory(tmp_path):
    checkpoint = Checkpoint(of(step=1).to_directory(tmp_path / "c"))
    packed, pickled = checkpoint.to_bytes(), pickle.dumps(checkpoint)
    assert pickle.loads(pickled).path == checkpoint.path
    shutil.rmtree(tmp_path / "c")
    assert Checkpoint.from_bytes(packed).to_dict() == pickle.loads(pickled).to_dict() == {"step": 1}


def test_stock_tar_reads_our_bytes_and_we_read_its(tmp_path, foreign):
    (unpacked := tmp_path / "unpacked").mkdir()
    subprocess.run(["tar", "-xpC", unpacked], input=Checkpoint(foreign).to_bytes(), check=True)
    assert tree_of(unpacked) == tree_of(foreign)
    (foreign / "soft").symlink_to("deep/run.sh")
    os.link(foreign / "deep" / "run.sh", foreign / "hard")
    packed = subprocess.run(["tar", "-cC", foreign, "."], capture_output=True, check=True).stdout
    with Checkpoint.from_bytes(packed).as_directory() as directory:
        assert tree_of(directory) == tree_of(foreign)
    assert not os.path.exists(directory)


@pytest.mark.parametrize(
    "members",
    [
        [("../escaped", tarfile.REGTYPE, "")],
        [("a/../../escaped", tarfile.REGTYPE, "")],
        [("/escaped", tarfile.REGTYPE, "")],
        [("link", tarfile.SYMTYPE, "../escaped")],
        [("link", tarfile.LNKTYPE, "/escaped")],
        [("link/escaped", tarfile.REGTYPE, ""), ("link", tarfile.SYMTYPE, "..")],
        [("loop", tarfile.SYMTYPE, "loop")],
        [("pipe", tarfile.FIFOTYPE, "")],
        [("a/" * 101 + "deep", tarfile.REGTYPE, "")],
    ],
)
def test_a_tar_that_is_not_a_plain_tree_is_refused(members):
    with pytest.raises(UsageError, match="The tar is refused"):
        Checkpoint.from_bytes(tar_of(*members))


def test_a_manifest_that_points_outside_is_refused(tmp_path):
    directory = Path(of(w=np.ones(3)).to_directory(tmp_path / "c"))
    shutil.copy(directory / "state-00000.safetensors", tmp_path)
    reseal(directory / "waypost-manifest.json", b'"state-0', b'"../state-0')
    with pytest.raises(DamagedError, match="leaves the directory"):
        Checkpoint(directory).to_dict()


def test_damaged_bytes_never_load(tmp_path):
    packed = of(w=np.full(300, 7, "u1")).to_bytes()
    for size in range(512, len(packed) - 512, 100):
        with pytest.raises(DamagedError, match="cut short"):
            Checkpoint.from_bytes(packed[:size])
    flipped = Checkpoint.from_bytes(packed.replace(b"\7" * 300, b"\7" * 299 + b"\6"))
    manager = CheckpointManager(tmp_path)
    for use in (
        flipped.to_dict,
        flipped.to_bytes,
        flipped.to_directory,
        lambda: manager.save(flipped),
    ):
        with pytest.raises(DamagedError, match="checksum"):
            use()
    for other in (b"", pickle.dumps({"a": 1})):
        with pytest.raises(UsageError, match="not an uncompressed tar"):
            Checkpoint.from_bytes(other)


def test_exporting_again_leaves_no_stale_dict_and_none_of_the_users_files_is_lost(tmp_path):
    large = of(a=np.ones(50_000), b=np.zeros(50_000))
    large.set_metadata({"old": True})
    large.to_directory(tmp_path)
    (tmp_path / "mine").touch()
    of(step=1).to_directory(tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["mine", "waypost-manifest.json"]
    assert Checkpoint(tmp_path).to_directory(tmp_path) == str(tmp_path)


def test_find_climbs_to_the_nearest_checkpoint(tmp_path, foreign):
    inner = of(a=1).to_directory(foreign / "deep" / "inner")
    for path in (foreign, foreign / "deep" / "empty", foreign / "deep" / "run.sh"):
        assert Checkpoint.find(path).path == str(foreign)
    assert Checkpoint.find(f"{inner}/waypost-manifest.json").path == inner
    for path in (tmp_path, foreign / "absent"):
        with pytest.raises(FileNotFoundError, match=str(path)):
            Checkpoint.find(path)


def test_a_preprocessor_is_a_key_or_an_attached_file(tmp_path, foreign):
    assert Checkpoint(foreign).get_preprocessor() is None
    (foreign / "_preprocessor").write_bytes(pickle.dumps({"mean": 1}))
    assert Checkpoint(foreign).get_preprocessor() == {"mean": 1}
    manager = CheckpointManager(tmp_path / "run")
    assert manager.save(of(_preprocessor={2})).get_preprocessor() == {2}
    manager.save(of(a=1)).set_preprocessor("scaler")
    attached = manager.latest()
    assert (attached.get_preprocessor(), attached.to_dict()) == ("scaler", {"a": 1})
    flip_last_byte(Path(attached.path, "_preprocessor"))
    with pytest.raises(DamagedError, match="preprocessor"):
        attached.get_preprocessor()


def test_what_is_no_checkpoint_is_named(tmp_path):
    for call, cause in [
        (lambda: Checkpoint.from_dict({}), "an empty one"),
        (lambda: Checkpoint.from_bytes("text"), "takes bytes"),
        (lambda: Checkpoint.from_uri("gopher://bucket/key"), "no storage for gopher"),
        (lambda: Checkpoint.from_uri((tmp_path / "absent").as_uri()), "does not exist"),
        (lambda: Checkpoint.from_directory(None), "Expected a path"),
        (lambda: of(a=1).path, "only in memory"),
    ]:
        with pytest.raises(UsageError, match=cause):
            call()
