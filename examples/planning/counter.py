"""Six tries are enough to plan for a value that has never been seen."""

from nightschool.planning import WorldModelAgent


class Thermostat:
    degrees = 15

    def observe(self):
        return {"degrees": str(self.degrees)}

    def actions(self):
        return ["warmer", "cooler"]

    def step(self, action):
        self.degrees += 2 if action == "warmer" else -1
        return self.observe(), 0.0, False, {}


agent = WorldModelAgent(None, "thermostat", Thermostat(), learner="factored")
print(agent.plan({"degrees": "24"}).verdict)

for action in ["warmer"] * 3 + ["cooler"] * 3:
    agent.act(action)
plan = agent.plan({"degrees": "24"})
print(plan.verdict, *plan.actions, *plan.sources)
print(agent.run({"degrees": "24"}).reached)
