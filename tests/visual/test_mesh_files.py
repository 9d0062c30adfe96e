"""A URDF's meshes are found, read and placed, and a fault in one is no fault in the run."""

import shutil

import numpy as np
import pytest
import trimesh

import discmech as dm
from discmech._visual import mesh_files
from discmech._visual.mesh_files import MeshFiles

from support import robots
from support.pictures import pixels, tinted
from support.urdf import INERTIA

BOX = trimesh.creation.box(bounds=[[0, 0, 0], [1, 2, 3]])
ROBOT = f"""<robot name="r">
  <material name="paint"><color rgba="0 1 0 1"/></material>
  <link name="world"><visual><geometry><sphere radius="0.1"/></geometry></visual></link>
  <link name="arm">
    <inertial><origin xyz="0.5 0 0"/><mass value="2"/>{INERTIA}</inertial>
    <visual>
      <origin xyz="1 0 0" rpy="0 0 1.5707963267948966"/><material name="paint"/>
      <geometry><mesh filename="package://kit/meshes/arm.stl" scale="0.1 -0.2 0.1"/></geometry>
    </visual>
  </link>
  <joint name="hinge" type="continuous"><parent link="world"/><child link="arm"/><axis xyz="0 1 0"/></joint>
</robot>"""


@pytest.fixture
def kit(tmp_path):
    for folder in ("urdf", "meshes"):
        (tmp_path / "kit" / folder).mkdir(parents=True)
    (tmp_path / "kit/urdf/r.urdf").write_text(ROBOT)
    BOX.export(tmp_path / "kit/meshes/arm.stl")
    return tmp_path / "kit"


def run_of(kit):
    return dm.integrate(dm.load_urdf(kit / "urdf/r.urdf").problem(t_end=0.0), "joint-rk4", h=0.1)


def green(run, folder, **options):
    return tinted(pixels(run.animate(folder / "r.gif", view=[0, 0, 1], **options).gif), "g")


def read(folder, name, packages=None, triangles=1000):
    [mesh] = MeshFiles(packages).read([{"file": name, "folder": str(folder), "size": [1, 1, 1]}], triangles)
    return mesh


def test_a_mesh_is_scaled_turned_placed_and_painted(kit):
    (top, left), (bottom, right) = np.percentile(green(run_of(kit), kit), [0, 100], axis=0)
    # The view spans x from -0.1 to 1.4 and y from -0.1 to 0.1. The box spans 1 to 1.4, and 0 to 0.1.
    metre = 560 / 1.16 / 1.5
    expected = [280 + 0.35 * metre, 280 + 0.75 * metre, 210 - 0.1 * metre, 210]
    assert np.allclose([left, right, top, bottom], expected, rtol=0, atol=2)


@pytest.mark.parametrize("suffix", ["stl", "STL", "obj", "dae"])
def test_each_format(suffix, tmp_path):
    BOX.export(tmp_path / f"a b.{suffix}", file_type=suffix.lower())
    mesh = read(tmp_path, f"a b.{suffix}")
    assert np.linalg.det(mesh.vertices[mesh.triangles]).sum() / 6 == pytest.approx(6)
    assert np.isnan(mesh.colours).all() or suffix == "dae"


def test_a_dae_is_in_its_own_unit(tmp_path):
    text = BOX.export(file_type="dae").decode().replace("<up_axis>", '<unit name="mm" meter="0.001"/><up_axis>')
    (tmp_path / "box.dae").write_text(text)
    assert np.allclose(read(tmp_path, "box.dae").vertices.max(axis=0), [0.001, 0.002, 0.003], rtol=1e-12)


def test_an_obj_keeps_its_materials(tmp_path):
    (tmp_path / "a.mtl").write_text("newmtl red\nKd 1 0 0\nnewmtl blue\nKd 0 0 1\n")
    corners = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\n"
    (tmp_path / "a.obj").write_text(f"mtllib a.mtl\n{corners}usemtl red\nf 1 2 3\nusemtl blue\nf 1 2 4\n")
    assert np.unique(read(tmp_path, "a.obj").colours, axis=0).tolist() == [[0, 0, 1], [1, 0, 0]]


@pytest.mark.parametrize("size", [1e-4, 1e3])
def test_a_fine_mesh_is_simplified_and_keeps_its_shape(size, tmp_path):
    trimesh.creation.icosphere(4, size).export(tmp_path / "ball.stl")
    mesh = read(tmp_path, "ball.stl")
    assert len(mesh.triangles) <= 1000
    assert np.allclose(np.linalg.norm(mesh.vertices, axis=1), size, rtol=0.01, atol=0)


@pytest.mark.parametrize(
    "name",
    [
        "../meshes/arm.stl",
        r"..\meshes\arm.stl",
        "{path}/meshes/arm.stl",
        "file://{path}/meshes/arm.stl",
        "{uri}/meshes/arm.stl",
        "package://renamed/meshes/%61rm.stl",
    ],
)
def test_the_ways_to_name_a_file(name, kit):
    assert len(read(kit / "urdf", name.format(path=kit, uri=kit.as_uri())).triangles) == 12


def test_a_saved_run_finds_its_moved_meshes_or_does_without(kit, tmp_path):
    run_of(kit).save(tmp_path / "run.npz")
    run, moved = dm.load(tmp_path / "run.npz"), tmp_path / "far" / "kit"
    before = green(run, tmp_path)
    shutil.move(kit, moved)
    for packages in (moved, str(moved.parent), [tmp_path, moved.parent], {"kit": moved}):
        assert np.array_equal(green(run, tmp_path, packages=packages), before)
    with pytest.warns(dm.ModelWarning, match="not found: 'package://kit/meshes/arm.stl'.*packages=") as said:
        fallback = run.animate(tmp_path / "r.gif").gif
    assert len(said) == 1
    assert fallback == run.animate(tmp_path / "r.gif", meshes=False).gif
    assert len(tinted(pixels(fallback), "b")) > 500


@pytest.mark.parametrize("suffix", ["stl", "obj", "dae"])
@pytest.mark.parametrize("damage", ["empty", "cut", "noise"])
def test_a_damaged_mesh_warns(suffix, damage, tmp_path):
    path = tmp_path / f"box.{suffix}"
    BOX.export(path)
    path.write_bytes(
        {"empty": b"", "cut": path.read_bytes()[:200], "noise": np.random.default_rng(0).bytes(999)}[damage]
    )
    with pytest.warns(dm.ModelWarning, match=f"damaged or empty: 'box.{suffix}'"):
        assert read(tmp_path, path.name) is None


def test_a_dae_with_one_damaged_part_is_not_drawn_without_it(tmp_path):
    text = trimesh.exchange.dae.export_collada([BOX, BOX]).decode()
    (tmp_path / "a.dae").write_text(text.replace('url="#geometry1"', 'url="#lost"'))
    with pytest.warns(dm.ModelWarning, match="damaged or empty"):
        assert read(tmp_path, "a.dae") is None


def test_a_dae_with_a_faulty_material_keeps_all_its_parts(tmp_path):
    text = trimesh.exchange.dae.export_collada([BOX, BOX]).decode()
    (tmp_path / "a.dae").write_text(text.replace('<instance_effect url="#', '<instance_effect url="#lost', 1))
    mesh = read(tmp_path, "a.dae")
    assert len(mesh.triangles) == 24 and np.isnan(mesh.colours).all()


def test_an_obj_that_lacks_faces_which_its_header_counts_is_damaged(tmp_path):
    lines = ["# Vertices: 8", "# Faces: 12", *BOX.export(file_type="obj").strip().splitlines()]
    (tmp_path / "a.obj").write_text("\n".join(lines) + "\n")
    assert len(read(tmp_path, "a.obj").triangles) == 12
    (tmp_path / "a.obj").write_text("\n".join(lines[:-1]) + "\n")
    with pytest.warns(dm.ModelWarning, match="damaged or empty"):
        assert read(tmp_path, "a.obj") is None


def test_meshes_with_text_that_is_not_utf_8_are_read(tmp_path):
    pytest.importorskip("charset_normalizer")
    (tmp_path / "a.obj").write_text("# Créé pour le bras\n" + BOX.export(file_type="obj"), "cp1252")
    (tmp_path / "a.stl").write_text(BOX.export(file_type="stl_ascii").replace("solid ", "solid Gehäuse", 1), "cp1252")
    assert [len(read(tmp_path, name).triangles) for name in ("a.obj", "a.stl")] == [12, 12]


def test_an_obj_that_stops_among_its_faces_is_damaged(tmp_path):
    text = trimesh.creation.icosphere(2).export(file_type="obj").rstrip()
    (tmp_path / "a.obj").write_text(text)
    assert len(read(tmp_path, "a.obj").triangles) == 320
    (tmp_path / "a.obj").write_text(text[: text.index("\nf", 3 * len(text) // 4) - 1])
    with pytest.warns(dm.ModelWarning, match="damaged or empty"):
        assert read(tmp_path, "a.obj") is None


def test_one_warning_names_every_fault(tmp_path):
    (tmp_path / "a.ply").touch()
    trimesh.Trimesh(BOX.vertices * [1, 1, np.nan], BOX.faces, process=False).export(tmp_path / "b.obj")
    visuals = [{"file": name, "folder": str(tmp_path), "size": [1, 1, 1]} for name in ("a.ply", "b.obj", "c", "c")]
    with pytest.warns(dm.ModelWarning, match=r"or DAE files: 'a.ply'.*empty: 'b.obj'.*found: 'c'\.") as said:
        assert MeshFiles(None).read(visuals, 100) == [None] * 4
    assert len(said) == 1


def test_a_faulty_visual_is_no_fault_until_it_is_drawn(kit):
    (kit / "urdf/r.urdf").write_text(ROBOT.replace("0.1 -0.2 0.1", "big"))
    run = run_of(kit)
    with pytest.warns(dm.ModelWarning, match="r.urdf, line 8: the scale"):
        assert not len(green(run, kit))


def test_without_the_extra_a_film_says_what_to_install(kit, monkeypatch):
    monkeypatch.setattr(mesh_files, "find_spec", lambda name: None)
    with pytest.warns(dm.ModelWarning, match="extra 'view'"):
        assert not len(green(run_of(kit), kit))


def test_the_ur5_has_its_pale_blue_caps(tmp_path):
    run = dm.integrate(robots.load("ur5_robot.urdf").problem(t_end=0.0), "joint-rk4", h=0.1)
    image = pixels(run.animate(tmp_path / "ur5.gif").gif)
    assert 1000 < (image[..., 2] - image[..., 0] > 15).sum() < (image.max(axis=2) < 200).sum() / 3
