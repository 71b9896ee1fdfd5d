from django.http import HttpRequest, HttpResponse
from prometheus_client.exposition import choose_encoder

from workflows.contrib.prometheus.gauges import everything


def metrics(request: HttpRequest) -> HttpResponse:
    """It asks for no login: guard its URL as you would any other metrics page."""
    encode, content_type = choose_encoder(request.headers.get("Accept", ""))
    return HttpResponse(encode(everything()), content_type=content_type)
