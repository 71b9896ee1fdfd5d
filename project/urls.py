from django.contrib import admin
from django.urls import path

from project.checkout.webhook import webhook
from project.shop import views

urlpatterns = [
    path("", views.storefront, name="storefront"),
    path("orders/<int:pk>/", views.order_detail, name="order"),
    path("checkout/webhook/", webhook, name="checkout-webhook"),
    path("admin/", admin.site.urls),
]
