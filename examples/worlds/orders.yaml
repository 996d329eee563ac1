world:
  name: Orders

transitions:
  - {name: Ship, entity_type: Order, from_state: Paid, to_state: Shipped}
  - {name: Cancel, entity_type: Order, from_state: Paid, to_state: Cancelled}
  - {name: Deliver, entity_type: Order, from_state: Shipped, to_state: Delivered}
  - {name: Refund, entity_type: Order, from_state: Delivered, to_state: Refunded}
  - {name: GiveCredit, entity_type: Order, from_state: Delivered, to_state: Credited}
  - name: ReturnItems
    entity_type: Order
    from_state: Delivered
    to_state: Delivered
    sets:
      returned: returned + params.quantity

constraints:
  - {name: NotPacked, applies_to: Cancel, rule: "warehouse not in [packing, packed]"}
  - {name: ActiveCustomer, applies_to: Cancel, rule: customer.state == Active}
  - {name: RefundWindow, applies_to: Refund, rule: days_since_delivery <= 30}
  - {name: CreditWindow, applies_to: GiveCredit, rule: days_since_delivery <= 90}
  - name: ItemsLeft
    applies_to: ReturnItems
    rule: params.quantity > 0 and returned + params.quantity <= quantity
