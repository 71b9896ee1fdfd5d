import pytest
from django.apps import apps
from django.urls import reverse

from project.checkout.models import Payment
from project.demo.seed import seed
from workflows.testing import advance, drain

pytestmark = pytest.mark.urls("project.urls")


def test_the_admin_lists_and_opens_the_records_of_every_demo_model(admin_client):
    seed()
    advance(30)
    models = [model for model in apps.get_models() if model.__module__.startswith("project.")]
    assert len(models) == 8
    for model in models:
        name = f"admin:{model._meta.app_label}_{model._meta.model_name}"
        record = model.objects.order_by("pk").last()
        page = reverse(f"{name}_change", args=[record.pk])
        assert admin_client.get(reverse(f"{name}_changelist")).status_code == 200
        assert str(record) in admin_client.get(page).text


def test_an_operator_can_have_the_gateway_send_its_webhook(admin_client):
    payment = Payment.objects.create(amount=25)
    drain()
    action = {"action": "deliver_webhook", "_selected_action": payment.pk}
    response = admin_client.post(reverse("admin:checkout_payment_changelist"), action, follow=True)
    assert f"{payment}: applied" in response.text
    assert Payment.objects.get().state == "send_receipt"
