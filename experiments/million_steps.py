"""The energy error over a million steps of an eccentric Kepler orbit."""

import matplotlib.pyplot as plt
from _figures import save

import discmech as dm

H = 0.01

if __name__ == "__main__":
    methods = ["rk4", "verlet", "del", "galerkin4", "galerkin8", "energy-momentum"]
    study = dm.compare(dm.models.kepler(), methods, h=H, t_end=1e6 * H, save_every=7)
    print(study)
    figure, ax = plt.subplots(figsize=(7.0, 3.8))
    study.plot("energy", ax=ax).set(xlabel="time (one orbit takes $2\\pi$)", xlim=(0, 1e6 * H))
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    save(figure, "million-steps")
