# From the repository's root, for a cluster that has lightning-ccf installed:
#   ray job submit --runtime-env ray_jobs/runtime_env.yaml -- python train.py recommender \
#     data.path=/shared/log.csv scaling.workers=2 --out /shared/runs/first
# Put no credentials here: Ray shows a job's runtime environment to all who can list jobs.
working_dir: ray_jobs
excludes: [kuberay, __pycache__]
