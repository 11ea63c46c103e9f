import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from exports import FORMATS, Exporter, Sample, put, voc_object, voc_text
from support import SHARED, needs_shared, write_picture

from darknet_py.common.errors import DarknetError, DarknetWarning
from darknet_py.common.progress import watched
from darknet_py.evaluation.dataset import Data, DataSet
from darknet_py.formats.names import same_names
from darknet_py.media.images import read_as_darknet

NAMES = ["cat", "dog", "traffic light"]
TRAIN = [
    Sample("a.png", (64, 48), [[0, 0.5, 0.5, 0.25, 0.5], [2, 0.25, 0.25, 0.5, 0.5]]),
    Sample("b.png", (64, 48), []),
]
VALID = [Sample("c.png", (64, 48), [[1, 0.75, 0.5, 0.5, 0.25]])]
BOX = "0 .5 .5 .2 .2"


def export(kind, root="set", **splits):
    splits = splits or {"train": TRAIN, "valid": VALID}
    getattr(Exporter(root, splits, NAMES, write_picture), kind)()
    return Data(root)


def pictures(*paths, label=None):
    for path in map(Path, paths):
        write_picture(path)
        if label is not None:
            put(path.with_suffix(".txt"), label)


def stems(paths):
    return [Path(path).stem for path in paths]


def classes(dataset):
    return np.concatenate(dataset.labels)[:, 0].tolist()


def refusal(call, *args):
    with pytest.raises(DarknetError) as caught:
        call(*args)
    return str(caught.value)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", FORMATS)
def test_every_format_gives_the_same_set(kind):
    data = export(kind)
    assert data.class_names() == NAMES
    assert [split in data for split in ("train", "valid", "test")] == [True, True, False]
    assert stems(data.images("all")) == ["a", "b", "c"]
    assert "no test split" in refusal(data.images, "test")
    model = ["bird", "Traffic_Light", "dog", "cat"]
    for split, samples in ("train", TRAIN), ("valid", VALID):
        found = data.labelled(split, model)
        assert stems(found.images) == stems(sample.name for sample in samples)
        assert [rows.tolist() for rows in found.labels] == [
            [[3 - number, *box] for number, *box in sample.rows] for sample in samples
        ]
        assert found.classes == found.clipped().classes == [1, 2, 3]
    assert classes(data.labelled("train", None)) == [0, 2]
    assert not Path("ran").exists()


@pytest.mark.parametrize("kind", ["cvat", "roboflow_coco", "devkit", "ultralytics"])
def test_a_lone_split_serves_for_both(kind):
    data, news = export(kind, train=TRAIN), []
    with watched(news.append):
        assert data.images("valid") == data.images("valid") == data.images("train")
    assert "valid" not in data
    assert ["its train pictures are used" in step.message for step in news] == [True]


def test_test_pictures_stand_in_for_valid_ones():
    data, news = export("roboflow_voc", train=TRAIN, test=VALID), []
    with watched(news.append):
        assert "valid" in data and stems(data.images("valid")) == ["c"]
    assert "its test pictures are used" in news[0].message


def test_darknets_command_lines_take_a_data_file_as_written():
    pictures("a.png", label=BOX)
    put("a.list", "a.png")
    put("a.names", "cat\ndog")
    put("a.data", "classes=2\ntrain=a.list\nnames=a.names")
    assert classes(Data("a.data").labelled("valid", ["dog", "cat"])) == [1]
    strict = Data("a.data", read_as_darknet)
    assert classes(strict.labelled("train", ["dog", "cat"])) == [0]
    assert "valid is missing" in refusal(strict.images, "valid")
    assert "classes=2" in refusal(strict.labelled, "train", ["cat"])
    os.remove("a.names")
    assert classes(Data("a.data").labelled("train", ["dog", "cat"])) == [0]


def test_a_root_means_its_one_description():
    export("roboflow_yolo", "outer/set")
    put("outer/set/args.yaml", "epochs: 3")
    assert Data("outer").class_names() == NAMES
    put("outer/set/other.data", "train = train.txt")
    assert "'data.yaml', 'other.data'; name one" in refusal(Data, "outer")


def test_yaml_paths_are_the_sets_own():
    export("roboflow_yolo")
    pictures("train/images/other.png", label=BOX)
    assert stems(Data("set").images("train")) == ["a", "b"]
    put("set/data.yaml", "train: /content/drive/x/train/images\nval: gone/images\nnames: [a]")
    with pytest.warns(DarknetWarning, match="is not there"):
        assert stems((data := Data("set")).images("train")) == ["a", "b"]
    assert "not found" in refusal(data.images, "valid")


def test_keypoints_are_not_an_outline():
    pictures("set/train/a.png", label="0 .5 .5 .25 .25 .1 .1 .9 .9")
    put("set/data.yaml", "train: train\nkpt_shape: [2, 2]\nnames: [a]")
    assert Data("set").labelled("train", None).labels[0].tolist() == [[0, 0.5, 0.5, 0.25, 0.25]]


def test_pictures_outside_the_splits_are_not_mixed_in():
    export("roboflow_darknet")
    pictures("set/test.png", label=BOX)
    with pytest.warns(DarknetWarning, match="1 pictures are in no split"):
        assert stems(Data("set").images("all")) == ["a", "b", "c"]


def test_folders_that_number_classes_differently_are_refused():
    export("labelimg")
    put("set/labels/train/classes.txt", "cat\ndog")
    assert Data("set").class_names() == NAMES
    put("set/labels/train/classes.txt", "dog\ncat")
    assert "number the classes differently" in refusal(Data("set").class_names)


def test_names_are_matched_with_the_models():
    data = export("roboflow_darknet")
    assert classes(data.labelled("train", ["0", "1", "2"])) == [0, 2]
    assert classes(data.labelled("valid", ["dog"])) == [0]
    assert data.labelled("valid", NAMES).classes is None
    for model in ["cat", "dog", "light"], ["0", "1"]:
        assert "no class for its 'traffic light'" in refusal(data.labelled, "train", model)
    assert "several classes for 'dog'" in refusal(data.labelled, "valid", ["dog", "dog"])
    with pytest.warns(DarknetWarning, match="matched in their order"):
        assert classes(data.labelled("train", ["chat", "chien", "feu"])) == [0, 2]
    assert same_names(["sofa", "Cafe\u0301"], ["caf\xe9", "couch"])
    assert not same_names(["cat", "cat"], ["cat"])


def test_voc_as_tools_write_it():
    pictures("set/images/a.png", "set/images/b.png")
    objects = [
        voc_object("dog", [33, 25, 0, 0]),
        voc_object("cat", [1, 1, "17.0", 13], "<difficult>1</difficult>"),
        voc_object("dog", [9, 9, 9, 9]),
    ]
    put("set/annotations/a.xml", voc_text(objects, (0, 0)))
    put("set/labels.txt", "dog\ncat\nbird")
    with pytest.warns(DarknetWarning, match=r"no label file, such as .*annotations.b\.xml"):
        found = Data("set").labelled("valid", ["cat", "dog"])
    assert found.labels[0][0].tolist() == [1, 0.25, 0.25, 0.5, 0.5]
    assert found.difficult[0].tolist() == [[0, 0.125, 0.125, 0.25, 0.25]]
    assert Data("set").class_names() == ["dog", "cat", "bird"]
    with pytest.warns(DarknetWarning, match=r"1 of 2 boxes have no size.*a\.xml"):
        found.clipped()


def edited_coco(change):
    export("coco")
    path = Path("set/annotations/instances_train2017.json")
    content = json.loads(path.read_text())
    change(content)
    return Data(put(path, json.dumps(content)))


def test_one_coco_file_with_a_crowd():
    data = edited_coco(lambda content: content["annotations"][0].update(iscrowd=1))
    found = data.labelled("valid", ["traffic light", "cat"])
    assert "valid" not in data and classes(found) == [0]
    assert found.difficult[0].tolist() == [[1, 0.5, 0.5, 0.25, 0.5]]
    assert not len(data.labelled("valid", ["traffic light"]).difficult[0])


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (lambda c: c.pop("images"), "not a COCO instances file (no 'images')"),
        (lambda c: c["annotations"][0].update(bbox=[]), "(a.png): expected a bbox"),
        (lambda c: c["annotations"][0].update(bbox=[900, 1, 5, 5]), "far outside"),
        (lambda c: c["annotations"][0].update(category_id=8), "no category has the id '8'"),
        (lambda c: c["images"][1].update(id=0), "another picture's id"),
        (lambda c: [a.update(bbox=[0.1] * 4) for a in c["annotations"]], "in fractions"),
    ],
)
def test_bad_coco_files(change, says):
    message = refusal(edited_coco(change).labelled, "train", None)
    assert says in message and "instances_train2017.json" in message


LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 9}">' for n in range(12))
ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    ("file", "text", "says"),
    [
        ("a.xml", f'<!DOCTYPE a [<!ENTITY e0 "x">{LAUGHS}]><a>&e12;</a>', "entities"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY e SYSTEM "a.png">]><a>&e;</a>', "entities"),
        ("a.xml", "<annotation><object>", "not valid XML"),
        ("a.xml", "<annotations/>", "export it as Pascal VOC"),
        ("a.xml", voc_text([voc_object("a", [1, 1, "x", 9])]), "xmax 'x'"),
        ("a.xml", voc_text([voc_object("a", [1, 1, "nan", 9])]), "far outside"),
        ("data.yaml", f"{ALIASES}train: *a30", "must be a path"),
        ("data.yaml", f"{ALIASES}train: .\nnames: *a30", "without a list of names"),
        ("data.yaml", f"a: &a {'x' * 5000}\nnames: [{'*a,' * 1000}]", "over 4 MiB"),
        ("data.yaml", "train: !!python/object/apply:os.mkdir [ran]", "not found"),
        ("data.yaml", "train: .\nnc: 2\nnames: [a]", "nc: 2"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_and_hostile_files(file, text, says, encoding):
    pictures("set/a.png")
    Path("set", file).write_text(text, encoding)
    message = refusal(lambda: Data("set").labelled("train", None))
    assert says in message and (file in message or says == "not found")
    assert not Path("ran").exists()


def test_a_folder_for_each_class():
    pictures("flat/train/car_1.png", "flat/car/b.png")
    data = Data("flat")
    assert data.class_names(classifier=True) == ["car", "train"] and "train" not in data
    found = data.classified("valid", ["train", "bus", "car"])
    assert [rows.tolist() for rows in found.labels] == [[[n, 0.5, 0.5, 1, 1]] for n in (2, 0)]
    pictures("set/train/10/a.png", "set/train/2/b.png", "set/val/10/c.png", "set/test/d.png")
    data = Data("set")
    assert data.class_names(classifier=True) == ["2", "10"]
    assert classes(data.classified("valid", None)) == [1]
    assert classes(data.classified("valid", list(map(str, range(11))))) == [10]
    assert "no class's folder" in refusal(data.classified, "test", None)


@pytest.mark.parametrize(
    ("path", "outcome"),
    [
        ("x/img_12_1.png", "1"),
        ("cat/cattle_7.png", "cattle"),
        ("cat/x/hot_dog.png", "hot dog"),
        ("dog/cat_and_dog.png", "dog"),
        ("2/1.png", "2"),
        ("x/cattle007.png", "cattle"),
        ("x/cat_and_dog.png", "several"),
        ("x/y.png", "none"),
    ],
)
def test_classes_in_darknets_lists(path, outcome):
    names = ["1", "2", "cat", "cattle", "dog", "hot dog"]
    pictures(path)
    put("a.list", path)
    put("a.names", "\n".join(names))
    data = Data(put("a.data", "train=a.list\nlabels=a.names"))
    if outcome in names:
        assert classes(data.classified("train", names)) == [names.index(outcome)]
    else:
        assert f"has {outcome} of the class names" in refusal(data.classified, "train", names)


def test_held_out_pictures_depend_only_on_their_names():
    def parts(folder, order, rare=()):
        labels = [np.float32([[n + 1 if n in rare else 0, 0.5, 0.5, 1, 1]]) for n in order]
        found = DataSet([f"{folder}/{n % 2}/{n}.png" for n in order], labels).held_out()
        return found and [sorted(map(int, stems(part.images))) for part in found]

    train, valid = parts("here", range(20))
    assert sorted(train + valid) == list(range(20)) and valid == [0, 6, 8, 18]
    assert parts("/else/where", range(19, -1, -1)) == [train, valid]
    moved = parts("here", range(20), rare=valid)[1]
    assert len(moved) == 4 and not set(moved) & set(valid)
    assert parts("here", range(9)) is None


def test_a_second_folder_does_not_move_learned_pictures_into_the_held_out_part():
    def held(images):
        labels = [np.float32([[0, 0.5, 0.5, 1, 1]])] * len(images)
        return {path for path in DataSet(images, labels).held_out()[1].images if "may" in path}

    may, june = ([f"set/{month}/{n}.png" for n in range(100)] for month in ("may", "june"))
    assert held(may + june) == held(may)


@pytest.mark.parametrize("label", [BOX, None])
def test_held_out_is_a_split(label):
    pictures(*(f"set/{n % 2}/{n}.png" for n in range(10)), label=label)
    data = Data("set")
    read = data.labelled if label else data.classified
    expected = read("train", None).held_out()[1].images
    assert len(expected) == 2 and data.images("held-out") == expected
    shutil.rmtree("set/1")
    if label:
        assert "too few" in refusal(Data("set").images, "held-out")


def test_anchors_come_from_the_train_split(dpy):
    export("roboflow_coco")
    assert "anchors = 104,208, 208,208" in dpy("anchors", "set", "--count", 2).out
    dpy.refuses("anchors", "set", "--json", "set/valid/_annotations.coco.json", says="an input")


@needs_shared
def test_bccd_as_published():
    data = Data(SHARED / "datasets/bccd-voc")
    assert data.class_names() == ["Platelets", "RBC", "WBC"]
    assert [len(data.labelled(split, None).images) for split in ("train", "valid")] == [205, 87]
