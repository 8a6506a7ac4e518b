from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("openclaw_a2a", "0004_drop_replaced_columns")]

    operations = [
        migrations.RenameField("attempt", "at", "started_at"),
        migrations.RenameField("attempt", "seconds", "duration_s"),
        migrations.RenameField("attempt", "ok", "is_successful"),
        migrations.RenameField("hourlytaskstats", "tasks", "task_count"),
        migrations.RenameField("hourlytaskstats", "seconds", "total_duration_s"),
        migrations.RenameField("hourlyerrorcount", "requests", "request_count"),
    ]
