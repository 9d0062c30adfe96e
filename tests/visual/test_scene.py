"""What an animation shows of particles, and of bodies with no shapes."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence

import discmech as dm
from discmech._visual import film, meshes

from support import robots
from support.pictures import pixels, tinted
from support.urdf import INERTIA

SAVED = Path(__file__).parents[1] / "fixtures" / "format-1"


@pytest.fixture
def scene_of(monkeypatch, tmp_path):
    def scene_of(run, **options):
        scenes = []
        with monkeypatch.context() as patch:
            patch.setattr(film, "gif", lambda scene, seconds: scenes.append(scene) or b"GIF")
            run.animate(tmp_path / "film.gif", **options)
        return scenes[0]

    return scene_of


@pytest.fixture(scope="module")
def circle():
    return dm.integrate(dm.models.kepler(0.0), "verlet", h=np.pi / 200, t_end=2 * np.pi)


def free(shape):
    q0 = np.arange(np.prod(shape), dtype=float).reshape(shape)
    system = dm.System(shape, lambda q, v: np.sum(v**2) / 2)
    return dm.integrate(dm.Problem(system, q0=q0, v0=np.ones(shape), t_end=1.0), "verlet", h=0.5)


def test_a_trail_is_the_last_quarter_of_a_circle_even_between_frames(circle, tmp_path):
    def seen(**options):
        image = pixels(circle.animate(tmp_path / "orbit.gif", seconds=0.2, **options).gif, -1)[:390]
        return (tinted(image, "b") - [210, 280]) @ [-1j, 1]

    trail = seen()
    assert np.ptp(abs(trail)) < 12 and abs(trail).min() > 150
    assert -np.pi / 2 - 0.05 < np.angle(trail).min() < -1 and np.angle(trail).max() < 0.05
    assert abs(np.angle(seen(trail=0))).max() < 0.05


def test_a_trail_of_a_run_backwards_in_time_lies_behind_it(scene_of):
    run = dm.integrate(dm.models.kepler(0.0), "verlet", h=0.01, t_end=-1.0)
    scene = scene_of(run, trail=0.305)
    assert np.array_equal(scene.trails.points[scene.trails.first[-1] :, 0, :2], run.q[-31:])


@pytest.mark.parametrize(
    ("shape", "names", "start"),
    [
        ((2, 2), ["q[0]", "q[1]"], [[0, 1, 0], [2, 3, 0]]),
        (6, ["q[0:3]", "q[3:6]"], [[0, 1, 2], [3, 4, 5]]),
        (1, ["q[0:1]"], [[0, 0, 0]]),
        ((3, 1), ["q[0]", "q[1]", "q[2]"], [[0, 0, 0], [3, 1, 0], [6, 2, 0]]),
    ],
)
def test_the_shape_of_q_says_where_the_particles_are(shape, names, start, scene_of):
    scene = scene_of(free(shape))
    assert scene.names == names
    assert np.array_equal(scene.centres[0], start) and np.array_equal(scene.trails.points, scene.centres)


def test_other_coordinates_need_positions(scene_of):
    run = free(4)
    with pytest.raises(dm.ModelError, match=r"shape \(4,\).*positions="):
        scene_of(run)
    assert np.allclose(scene_of(run, positions=lambda q: q[:2] * q[2:]).centres[-1], [[3, 8, 0]], rtol=1e-14)
    with pytest.raises(dm.ModelError, match="2 or 3 numbers"):
        scene_of(run, positions=lambda q: q)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trail": -1}, "must not be negative"),
        ({"meshes": "folder"}, "packages="),
        ({"packages": "no such folder"}, "must name folders"),
        ({"positions": [0, 1]}, "function of q"),
        ({"positions": lambda q: [np.nan, 0]}, "finite"),
    ],
)
def test_bad_arguments(options, message, circle, scene_of):
    with pytest.raises(dm.ModelError, match=message):
        scene_of(circle, **options)


def test_a_run_without_states_is_refused(scene_of):
    with pytest.raises(dm.ModelError, match="save_states=False"):
        scene_of(dm.integrate(dm.models.kepler(), "verlet", h=0.1, t_end=0.1, save_states=False))


@pytest.fixture(scope="module")
def falling():
    """Two links whose inertias are those of slabs, which fall for 20 m."""
    bodies = [dm.Body(name, 1, [5, 6, 7], [x, 0, 3]) for name, x in (("a", 0.5), ("b", 1.5))]
    joints = [dm.joints.Free("ground", "a", at=[0, 0, 0]), dm.joints.Revolute("a", "b", at=[1, 0, 3], axis=[0, 1, 0])]
    return dm.integrate(dm.Mechanism(bodies, joints).problem(t_end=2.0), "joint-rk4", h=0.5)


def test_bodies_are_slim_and_reach_their_joints_and_a_floating_base_is_tied_to_nothing(falling, scene_of):
    scene = scene_of(falling)
    a, b, ground = (mesh.vertices for mesh in scene.solids)
    assert max(abs(a[:, 1:]).max(), abs(b[:, 1:]).max()) < 0.06
    assert 0.5 < a[:, 0].max() < 0.55 and -0.55 < b[:, 0].min() < -0.5
    assert not ground.size and not scene.ties.size


def test_the_camera_follows_a_long_fall_and_says_so(falling, scene_of):
    scene = scene_of(falling)
    assert np.ptp(scene.hull, axis=0).max() < 1.2
    assert scene.captions[-1] == "t = 2.00 s, following (1.0, 0.0, -16.6) m"
    assert np.ptp(scene_of(falling, trail=1).hull[:, 2]) > 19.6


def test_a_film_lasts_as_long_as_was_asked(tmp_path):
    orbit = dm.integrate(dm.models.kepler(0.0), "verlet", h=0.1, t_end=0.6)
    with Image.open(io.BytesIO(orbit.animate(tmp_path / "orbit.gif", seconds=0.34).gif)) as image:
        assert sum(frame.info["duration"] for frame in ImageSequence.Iterator(image)) == 340


def test_what_has_gone_through_a_floor_is_pale(tmp_path):
    box = dm.Body("box", 1, [1, 1, 1], [0, 0, 0.5], shapes=dm.shapes.Box([1, 1, 1]))
    run = dm.integrate(dm.Mechanism([box], ground=[dm.shapes.Plane()]).problem(t_end=0.5), "joint-rk4", h=0.5)
    gif = run.animate(tmp_path / "box.gif").gif
    above, below = (pixels(gif, frame)[40:380] for frame in (0, 1))
    assert (above[..., 0] < 70).sum() > 1000 and (below[..., 2] - below[..., 0] > 15).sum() > 1000
    assert below.min() > 150


def at_rest(mechanism, **options):
    return dm.integrate(mechanism.problem(t_end=0.0, **options), "joint-rk4", h=0.1)


def test_the_ground_shows_its_files_visuals_and_the_shapes_that_were_added(scene_of, tmp_path):
    (tmp_path / "r.urdf").write_text(f"""<robot name="r">
      <link name="world">
        <visual><geometry><box size="2 2 2"/></geometry></visual>
        <collision><geometry><box size="4 4 4"/></geometry></collision>
      </link>
      <link name="arm">
        <inertial><mass value="2"/>{INERTIA}</inertial>
        <visual><geometry><sphere radius="1"/></geometry><material><color rgba="1 1 1 1"/></material></visual>
      </link>
      <joint name="hinge" type="continuous"><parent link="world"/><child link="arm"/></joint>
    </robot>""")
    robot = dm.load_urdf(tmp_path / "r.urdf")
    at_rest(robot.replace(ground=[*robot.ground, dm.shapes.Box([1, 1, 1], position=[5, 0, 0])])).save(
        tmp_path / "r.npz"
    )
    scene = scene_of(dm.load(tmp_path / "r.npz"))
    assert np.unique(scene.solids[-1].vertices[:, 0]).tolist() == [-1, 1, 4.5, 5.5]
    # A trail in the arm's own white could not be seen.
    assert (scene.solids[0].colours == 1).all() and scene.colours[0].min() < 0.5
    assert 0 in scene.unlisted and not scene_of(dm.load(tmp_path / "r.npz"), trail=1).unlisted


def test_a_foot_with_no_visual_is_drawn_when_the_leg_has_no_mesh(scene_of, tmp_path):
    (tmp_path / "r.urdf").write_text(f"""<robot name="r">
      <link name="hip"><visual><geometry><sphere radius="0.1"/></geometry></visual></link>
      <link name="leg">
        <inertial><mass value="2"/>{INERTIA}</inertial><visual><geometry><mesh filename="leg.obj"/></geometry></visual>
      </link>
      <link name="foot"><collision><geometry><sphere radius="0.1"/></geometry></collision></link>
      <joint name="hinge" type="continuous"><parent link="hip"/><child link="leg"/></joint>
      <joint name="ankle" type="fixed"><parent link="leg"/><child link="foot"/><origin xyz="0 0 -1"/></joint>
    </robot>""")
    (tmp_path / "leg.obj").write_text("v 0 0 0\nv 0 0 -1\nv 0.1 0 0\nf 1 2 3\n")
    run = at_rest(dm.load_urdf(tmp_path / "r.urdf"))
    assert not scene_of(run).solids[2].vertices.size
    assert np.ptp(scene_of(run, meshes=False).solids[2].vertices[:, 2]) == pytest.approx(0.2)


def test_no_rods_reach_out_to_the_frames_of_sensors(scene_of):
    knees = {f"{leg}_calf_joint": -1.5 for leg in ("FL", "FR", "RL", "RR")}
    scene = scene_of(at_rest(robots.load("go1.urdf"), joint_positions=knees), meshes=False)
    solids = dict(zip(scene.names, scene.solids, strict=False))
    assert np.allclose(np.ptp(solids["trunk"].vertices, axis=0), [0.3762, 0.0935, 0.114], rtol=1e-14)
    assert not solids["camera_face"].vertices.size and solids["FR_foot"].vertices.size


def test_the_meshes_of_the_ur5_are_where_pinocchio_puts_them(scene_of, monkeypatch):
    pinocchio, path = pytest.importorskip("pinocchio"), robots.PATHS["ur_description/urdf/ur5_robot.urdf"]
    model, angles = pinocchio.buildModelFromUrdf(str(path)), np.random.default_rng(0).uniform(-1, 1, 6)
    visuals = pinocchio.buildGeomFromUrdf(model, str(path), pinocchio.VISUAL, package_dirs=[str(path.parents[4])])
    placed = visuals.createData()
    pinocchio.updateGeometryPlacements(model, model.createData(), visuals, placed, angles)

    monkeypatch.setattr(film, "TRIANGLES", 10**9)
    joints = dict(zip(list(model.names)[1:], angles, strict=True))
    scene = scene_of(at_rest(robots.load(path.name), joint_positions=joints))
    assert len(placed.oMg) == 7
    for visual, pose in zip(visuals.geometryObjects, placed.oMg, strict=True):
        k = scene.names.index(model.frames[visual.parentFrame].name)
        ours = scene.solids[k].vertices @ scene.turns[0, k].T + scene.centres[0, k]
        theirs = visual.geometry.vertices() @ pose.rotation.T + pose.translation
        assert np.allclose(*(np.percentile(x, [0, 100], axis=0) for x in (ours, theirs)), rtol=0, atol=1e-6)


def test_a_rod_between_point_masses_is_a_tie(scene_of):
    bob = dm.Body("bob", 1, position=[1, 0, 0])
    mechanism = dm.Mechanism([bob], [dm.joints.Distance("ground", "bob", at=([0, 0, 0], [1, 0, 0]))])
    run = dm.integrate(mechanism.problem(t_end=0.3), h=0.1)
    assert np.array_equal(scene_of(run).ties[-1], [[[0, 0, 0], run.body("bob").position[-1]]])


@pytest.mark.parametrize(
    ("kind", "size", "volume"),
    [
        ("box", [1, 2, 3], 6),
        ("cylinder", [1, 2], 2 * np.pi),
        ("capsule", [1, 2], 10 * np.pi / 3),
        ("ellipsoid", [4, 2, 1], 32 * np.pi / 3),
    ],
)
def test_a_shape_faces_outwards_and_has_its_volume(kind, size, volume):
    mesh = meshes.of_shape({"kind": kind, "size": size, "position": [3, 1, 2], "quaternion": [0.5] * 4}, 1.0)
    for each in (mesh, mesh.moved(np.diag([1, -1, 1]))):
        assert 0.92 < np.linalg.det(each.vertices[each.triangles]).sum() / 6 / volume < 1 + 1e-12


@pytest.mark.parametrize("name", ["mechanism", "joint-loop", "impulses", "hertz", "magnetic"])
def test_a_run_that_the_first_release_saved_still_animates(name, tmp_path):
    image = pixels(dm.load(SAVED / f"{name}.npz").animate(tmp_path / "old.gif", seconds=0.08).gif)
    assert len(tinted(image[:390], "b")) > 20
