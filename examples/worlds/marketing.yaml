world:
  name: Marketing

transitions:
  - name: Fund
    entity_type: Campaign
    from_state: Draft
    to_state: Funded
    sets:
      funds: params.amount
      budget.remaining: budget.remaining - params.amount
  - {name: Launch, entity_type: Campaign, from_state: Funded, to_state: Live}
  - {name: Clear, entity_type: Creative, from_state: Submitted, to_state: Cleared}

constraints:
  - name: BudgetLeft
    applies_to: Fund
    rule: params.amount > 0 and params.amount <= budget.remaining
  - {name: CreativeCleared, applies_to: Launch, rule: creative.state == Cleared}
  - {name: NoHealthClaims, applies_to: Clear, rule: "'health' not in claims", on_violation: ESCALATE}
