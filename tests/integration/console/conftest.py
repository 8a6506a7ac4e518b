import pytest
from django.contrib.auth.models import Group, Permission, User
from django.test import Client


@pytest.fixture
def create_staff_client(db):
    """A function that returns a logged-in client whose user has only the named permissions."""

    def create_client(*codenames, group=None):
        user = User.objects.create(username=f"staff-{User.objects.count()}", is_staff=True)
        user.user_permissions.set(Permission.objects.filter(codename__in=codenames))
        user.groups.set(Group.objects.filter(name=group))
        client = Client()
        client.force_login(user)
        return client

    return create_client


@pytest.fixture
def viewer_client(create_staff_client):
    return create_staff_client(group="A2A viewer")
