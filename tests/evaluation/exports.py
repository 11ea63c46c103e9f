"""One data set, written as each labelling tool writes it."""

import json
from pathlib import Path
from typing import NamedTuple


class Sample(NamedTuple):
    name: str
    size: tuple[int, int]
    rows: list  # class, cx, cy, w, h

    def pixels(self):
        width, height = self.size
        for number, x, y, w, h in self.rows:
            yield int(number), (x - w / 2) * width, (y - h / 2) * height, w * width, h * height


def put(path, text=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, "utf-8")
    return Path(path)


def voc_object(name, corners, more=""):
    tags = zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True)
    box = "".join(f"\t\t\t<{tag}>{value}</{tag}>\n" for tag, value in tags)
    return f"<object>\n\t<name>{name}</name>{more}\n\t<bndbox>\n{box}\t</bndbox>\n</object>\n"


def voc_text(objects, size=(64, 48)):
    sides = f"<width>{size[0]}</width><height>{size[1]}</height>"
    return f"<annotation>\n\t<size>{sides}</size>\n{''.join(objects)}</annotation>\n"


class Exporter:
    """Each public method writes one layout under `root`. `save(path)` makes a picture."""

    def __init__(self, root, splits, names, save):
        self.root, self.splits, self.names, self.save = Path(root), splits, names, save

    def _pictures(self, folder, samples):
        (self.root / folder).mkdir(parents=True, exist_ok=True)
        for sample in samples:
            self.save(self.root / folder / sample.name)

    def _yolo(self, pictures, labels, samples, outline=lambda *box: box):
        self._pictures(pictures, samples)
        for sample in samples:
            lines = (" ".join(map(str, [int(n), *outline(*box)])) for n, *box in sample.rows)
            put((self.root / labels / sample.name).with_suffix(".txt"), "\n".join(lines))

    def _voc(self, pictures, labels, samples):
        self._pictures(pictures, samples)
        more = "<pose>Unspecified</pose><truncated>0</truncated><difficult>0</difficult>"
        for sample in samples:
            objects = [
                voc_object(self.names[n], [round(v) + 1 for v in (x, y, x + w, y + h)], more)
                for n, x, y, w, h in sample.pixels()
            ]
            path = (self.root / labels / sample.name).with_suffix(".xml")
            put(path, voc_text(objects, sample.size))

    def _coco(self, pictures, file, samples, parent=()):
        self._pictures(pictures, samples)
        content = {
            "categories": [
                *parent,
                *(
                    {"id": 2 * n + 1, "name": name, "supercategory": "things"}
                    for n, name in enumerate(self.names)
                ),
            ],
            "images": [
                {"id": at, "file_name": s.name, "width": s.size[0], "height": s.size[1]}
                for at, s in enumerate(samples)
            ],
            "annotations": [
                {"image_id": at, "category_id": 2 * n + 1, "bbox": box, "iscrowd": 0}
                for at, sample in enumerate(samples)
                for n, *box in sample.pixels()
            ],
        }
        put(self.root / file, json.dumps(content))

    def _list(self, file, start, samples):
        put(self.root / file, "".join(f"{start}{sample.name}\n" for sample in samples))

    def _names(self, file):
        put(self.root / file, "\n".join(self.names))

    def ultralytics(self):
        for split, samples in self.splits.items():
            self._yolo(f"images/{split}", f"labels/{split}", samples)
        places = "".join(f"{split.removesuffix('id')}: images/{split}\n" for split in self.splits)
        names = "".join(f"  {number}: {name}\n" for number, name in enumerate(self.names))
        run = "download: |\n  open('ran', 'w')\n"
        put(self.root / "set.yaml", f"path: ../datasets/gone\n{places}test:\nnames:\n{names}{run}")

    def ultralytics_polygons(self):
        def diamond(x, y, w, h):
            return x - w / 2, y, x, y - h / 2, x + w / 2, y, x, y + h / 2

        for split, samples in self.splits.items():
            self._yolo(f"in/images/{split}", f"in/labels/{split}", samples, diamond)
            self._list(f"in/{split}.txt", f"./images/{split}/", samples)
        places = "".join(f"{split}: [{split}.txt]\n" for split in self.splits)
        put(self.root / "data.yaml", f"path: in\n{places}names: {self.names}")

    def roboflow_yolo(self):
        for split, samples in self.splits.items():
            self._yolo(f"{split}/images", f"{split}/labels", samples)
        places = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
        places = places.partition("\n")[2] if "train" not in self.splits else places
        put(self.root / "data.yaml", f"{places}nc: {len(self.names)}\nnames: {self.names}")

    def roboflow_darknet(self):
        for split, samples in self.splits.items():
            self._yolo(split, split, samples)
            self._names(f"{split}/_darknet.labels")

    def roboflow_coco(self):
        parent = {"id": 0, "name": "things", "supercategory": "none"}
        for split, samples in self.splits.items():
            self._coco(split, f"{split}/_annotations.coco.json", samples, [parent])

    def roboflow_voc(self):
        for split, samples in self.splits.items():
            self._voc(split, split, samples)

    def cvat(self):
        for split, samples in self.splits.items():
            self._yolo(f"obj_{split}_data", f"obj_{split}_data", samples)
            self._list(f"{split}.txt", f"data/obj_{split}_data/", samples)
        self._names("obj.names")
        lists = "".join(f"{split.title()} = data/{split}.txt\n" for split in self.splits)
        put(self.root / "obj.data", f"classes = {len(self.names)}\n{lists}names = data/obj.names")

    def coco(self):
        for split, samples in self.splits.items():
            self._coco(f"{split}2017", f"annotations/instances_{split}2017.json", samples)

    def devkit(self):
        for split, samples in self.splits.items():
            self._voc("VOC2007/JPEGImages", "VOC2007/Annotations", samples)
            stems = (Path(sample.name).stem for sample in samples)
            put(self.root / f"VOC2007/ImageSets/Main/{split}.txt", "\n".join(stems))

    def labelimg(self):
        for split, samples in self.splits.items():
            self._yolo(f"images/{split}", f"labels/{split}", samples)
            self._names(f"labels/{split}/classes.txt")

    def bare_lists(self):
        for split, samples in self.splits.items():
            self._yolo("pictures", "pictures", samples)
            self._list(f"{split}.txt", "pictures/", samples)
        self._names("classes.txt")


FORMATS = [name for name in vars(Exporter) if not name.startswith("_")]
