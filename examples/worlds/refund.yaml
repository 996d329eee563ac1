world:
  name: Refunds
  version: 1.0

transitions:
  - name: RequestRefund
    entity_type: Order
    from_state: Delivered
    to_state: RefundRequested
    sets:
      refund_status: requested
  - name: PayRefund
    entity_type: Order
    from_state: RefundRequested
    to_state: Refunded
    sets:
      refund_status: paid
  - name: DeclineRefund
    entity_type: Order
    from_state: RefundRequested
    to_state: Delivered
    sets:
      refund_status: declined

constraints:
  - name: InWindow
    applies_to: RequestRefund
    rule: days_since_delivery <= 30
    description: the 30 days are over
  - name: FirstRequest
    applies_to: RequestRefund
    rule: refund_status == none
  - name: Small
    applies_to: PayRefund
    rule: total <= 500
    on_violation: ESCALATE
