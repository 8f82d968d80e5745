"""The built-in plants, drivers, controllers and kinds of model. A new one is one file, and one line here."""

from qube_rt.rt_core.registry import CONTROLLERS, DRIVERS, FIGURES, MODELS, PLANTS

PLANTS.register("furuta", "qube_rt.models.plants.furuta:Furuta")
PLANTS.register("disk", "qube_rt.models.plants.disk:Disk")
PLANTS.register("link", "qube_rt.models.plants.link:Link")
PLANTS.register("umlauft", "qube_rt.models.plants.umlauft:Umlauft")

# Drivers
DRIVERS.register("sim", "qube_rt.drivers.simulator:Simulator")
DRIVERS.register("qube2", "qube_rt.drivers.quanser.driver:Qube2")
DRIVERS.register("qube3", "qube_rt.drivers.quanser.driver:Qube3")
DRIVERS.register("qlabs", "qube_rt.drivers.quanser.driver:QLabs")
DRIVERS.register("serial", "qube_rt.drivers.bridge.driver:SerialBridge")

# Controllers
CONTROLLERS.register("swingup", "qube_rt.controllers.swingup.controller:SwingUp")
CONTROLLERS.register("lqr", "qube_rt.controllers.lqr:Lqr")
CONTROLLERS.register("pid", "qube_rt.controllers.pid:Pid")
CONTROLLERS.register("mpc", "qube_rt.controllers.mpc.controller:Mpc")
CONTROLLERS.register("koopman-mpc", "qube_rt.controllers.koopman_mpc.controller:KoopmanMpc")
CONTROLLERS.register("ddpg", "qube_rt.controllers.ddpg.policy:Ddpg")
CONTROLLERS.register("gp-fl", "qube_rt.controllers.gp_fl.controller:GpFl")
CONTROLLERS.register("et-irl", "qube_rt.controllers.et_irl.controller:EtIrl")
# These load at once, so every live run offers them, and a plant's default controller is one of them.
CLASSICAL = ("swingup", "lqr", "pid")

# Kinds of model
MODELS.register("dnn", "qube_rt.models.dnn.network:NetworkModel")
MODELS.register("koopman", "qube_rt.models.koopman.rig_model:KoopmanModel")
MODELS.register("gp", "qube_rt.models.gp.rig_model:GpModel")

# Figures
FIGURES.register("runs", "qube_rt.rt_core.log.plots:plot_runs")
FIGURES.register("timing", "qube_rt.rt_core.log.plots:plot_timing")
FIGURES.register("replay", "qube_rt.rt_core.log.plots:plot_replay")
FIGURES.register("evaluation", "qube_rt.sim.evaluation.report:plot_evaluation")
FIGURES.register("evaluation page", "qube_rt.sim.evaluation.report:write_report")
