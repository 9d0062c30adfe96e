// K3D runs this once its viewer, K3DInstance, has the scene. page.py makes the data.
const viewer = K3DInstance;
const { seconds, captions, legend, bodies, dots, ties, trails } = viewer.parameters.customData;
const frames = captions.length;

function element(parent, tag, properties, style = "") {
  const made = Object.assign(parent.appendChild(document.createElement(tag)), properties);
  made.style.cssText = style;
  return made;
}

document.getElementById("notice").remove();
document.title = "discmech";
document.body.style.font = "14px sans-serif";
const panel = "position: fixed; z-index: 20000000; padding: 8px; background: #ffffffdd; color: #333;";
const bar = element(document.body, "div", {}, `${panel} inset: auto 0 0; display: flex; gap: 12px; align-items: center`);
const button = element(bar, "button", { id: "play" }, "width: 5em");
const slider = element(bar, "input", { id: "time", type: "range", max: frames - 1, value: 0, ariaLabel: "Time" }, "flex: 1");
const clock = element(document.body, "div", { id: "clock" }, `${panel} top: 0; left: 0; font-family: monospace`);
const names = element(document.body, "details", { id: "names", open: legend.length <= 10, hidden: !legend.length }, `${panel} top: 0; right: 0; max-height: 80%; max-width: 40%; overflow: auto`);
element(names, "summary", { textContent: bodies ? "Bodies" : "Particles" });
for (const [name, colour] of legend) {
  element(names, "div", { textContent: name }, `margin-top: 3px; padding-left: 6px; border-left: 14px solid #${colour.toString(16).padStart(6, "0")}`);
}

const floats = (bytes) => new Float32Array(new Uint8Array(bytes).buffer);
const row = (numbers, index, width) => numbers.subarray(index * width, (index + 1) * width);
if (bodies) bodies.poses = floats(bodies.poses);
for (const part of [dots, ties, trails]) if (part) part.points = floats(part.points);
const described = (id) => viewer.getWorld().ObjectsListJson[id];

function change(id, key, data) {
  const object = described(id);
  object[key] = { ...object[key], data };
  return viewer.reload(object, { [key]: object[key] }, true);
}

// A trail always has the same number of points. While it is short, the oldest lie on one another.
function trailPoints(frame) {
  const { id, points, count, first, last } = trails;
  const shown = new Float32Array(described(id).vertices.data.length);
  const length = shown.length / (3 * count);
  for (let i = 0; i < length; i++) {
    const time = Math.max(first[frame], last[frame] - (length - 1 - i));
    for (let k = 0; k < count; k++) shown.set(row(points, time * count + k, 3), 3 * (k * length + i));
  }
  return shown;
}

async function show(frame) {
  const pose = (k) => Float32Array.of(...row(bodies.poses, frame * bodies.ids.length + k, 12), 0, 0, 0, 1);
  const now = ({ points }) => row(points, frame, points.length / frames).slice();
  await Promise.all([
    ...(bodies ? bodies.ids.map((id, k) => change(id, "model_matrix", pose(k))) : []),
    dots && change(dots.id, "positions", now(dots)),
    ties && change(ties.id, "vertices", now(ties)),
    trails && change(trails.id, "vertices", trailPoints(frame)),
  ]);
  await viewer.refreshAfterObjectsChange(true);
  clock.textContent = captions[frame];
}

// The time at which the first frame was due, or null while paused.
let began = null;
function play(on) {
  began = on ? performance.now() - (1000 * seconds * slider.valueAsNumber) / frames : null;
  button.textContent = on ? "Pause" : "Play";
}
button.onclick = () => play(began === null);
slider.oninput = () => play(false);

let drawn = null;
async function tick() {
  if (began !== null) slider.value = Math.floor(((performance.now() - began) / (1000 * seconds)) * frames) % frames;
  if (drawn !== slider.valueAsNumber) await show((drawn = slider.valueAsNumber));
  requestAnimationFrame(tick);
}
play(false);
tick();

// K3D moves its camera to ours after 10 ms, but until a resize it hides the labels that the old one could not see.
setTimeout(() => {
  viewer.getWorld().camera.updateMatrixWorld();
  viewer.resizeHelper();
}, 20);
