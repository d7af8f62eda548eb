"""The only imports of Ray: its clusters, Ray Data, Ray Train, Ray Tune and the Jobs API."""
