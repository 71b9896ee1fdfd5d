from django.core import signing
from django.http import JsonResponse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from project.checkout.models import Payment
from project.standins.gateway import WEBHOOK_SALT


def receive(body):
    """Hand the gateway's event to its payment, whatever state that is in."""
    event = signing.loads(body, salt=WEBHOOK_SALT)
    payment = Payment.objects.get(pk=event["payment"])
    return payment.workflow.send("confirm", key=event["id"], receipt=event["receipt"])


@csrf_exempt
@require_POST
def webhook(request):
    try:
        return JsonResponse({"outcome": receive(request.body.decode(errors="replace"))})
    except signing.BadSignature:
        return JsonResponse({"error": "The body is not signed by the gateway."}, status=400)
    except Payment.DoesNotExist:
        return JsonResponse({"error": "There is no such payment."}, status=404)
