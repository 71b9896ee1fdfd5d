from django import forms
from django.db.models import Count
from django.shortcuts import get_object_or_404, redirect, render

from project.shop.models import APPROVAL_THRESHOLD, Order

STAGES = {"reserve": "Reserve", "approval": "Approval", "charge": "Charge", "ship": "Ship"}


class OrderForm(forms.ModelForm):
    class Meta:
        model = Order
        fields = ["product", "quantity", "card", "postcode"]
        labels = {"card": "Test card"}
        help_texts = {
            "quantity": f"An order over ${APPROVAL_THRESHOLD} waits for approval.",
            "postcode": "The carrier rejects any that is not five digits.",
        }

    def __init__(self, *args, **kwargs):
        super().__init__(*args, label_suffix="", **kwargs)
        self.fields["product"].empty_label = None


def storefront(request):
    form = OrderForm(request.POST if request.method == "POST" else None)
    if form.is_valid():
        return redirect(form.save())
    context = {
        "form": form,
        "orders": Order.objects.select_related("product").order_by("-pk")[:15],
        "counts": Order.objects.values("state").annotate(count=Count("pk")).order_by("-count"),
    }
    return render(request, "shop/storefront.html", context)


def order_detail(request, pk):
    order = get_object_or_404(Order.objects.select_related("product"), pk=pk)
    history = list(order.workflow.history)
    context = {"order": order, "history": history, "stages": [*_stages(order, history)]}
    return render(request, "shop/order.html", context)


def _stages(order, history):
    """Each stage's label, and how far the order got with it."""
    visited = [entry.to_state for entry in history if entry.to_state in STAGES]
    for state, label in STAGES.items():
        if state == order.state:
            yield label, order.workflow.status
        elif state not in visited:
            yield label, "skipped" if state == "approval" and "charge" in visited else "ahead"
        elif state != visited[-1] or order.tracking_number:
            yield label, "completed"
        else:
            yield label, "failed" if order.workflow.status == "failed" else "stopped"
